import apache.rocketmq.v2.MQDomain;
import apache.rocketmq.v2.MQService;
import org.apache.rocketmq.shaded.com.google.protobuf.Descriptors.Descriptor;
import org.apache.rocketmq.shaded.com.google.protobuf.Descriptors.FieldDescriptor;
import org.apache.rocketmq.shaded.com.google.protobuf.Duration;
import org.apache.rocketmq.shaded.com.google.protobuf.Timestamp;

/** Prints the gRPC service as the SDK knows it: a line for each method, field and constant. */
public final class Descriptors {
    private Descriptors() {
    }

    public static void main(String[] unused) {
        var service = MQService.getDescriptor().findServiceByName("MessagingService");
        for (var method : service.getMethods()) {
            System.out.printf("method /%s/%s %s %s%n", service.getFullName(), method.getName(),
                method.getInputType().getFullName(), method.getOutputType().getName());
        }
        MQService.getDescriptor().getMessageTypes().forEach(Descriptors::print);
        MQDomain.getDescriptor().getMessageTypes().forEach(Descriptors::print);
        print(Duration.getDescriptor());
        print(Timestamp.getDescriptor());
        for (var type : MQDomain.getDescriptor().getEnumTypes()) {
            for (var value : type.getValues()) {
                System.out.printf("constant %s %s %d%n", type.getName(), value.getName(), value.getNumber());
            }
        }
    }

    private static void print(Descriptor message) {
        for (var field : message.getFields()) {
            String label = field.isRepeated() ? "repeated" : field.hasPresence() ? "optional" : "plain";
            System.out.printf("field %s %s %d %s %s%n", message.getName(), field.getName(), field.getNumber(),
                label, typeOf(field));
        }
    }

    private static String typeOf(FieldDescriptor field) {
        return switch (field.getType()) {
            case MESSAGE -> field.isMapField() ? "MAP -" : "MESSAGE " + field.getMessageType().getName();
            case ENUM -> "ENUM " + field.getEnumType().getName();
            default -> field.getType() + " -";
        };
    }
}
