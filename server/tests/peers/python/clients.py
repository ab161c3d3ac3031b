"""One scenario's clients, with a topic and a group that nothing else uses."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rocketmq.client import Message, Producer, PullConsumer, PushConsumer, RecvMessage, SendStatus
from rocketmq.exceptions import RocketMQException, ffi_check
from rocketmq.ffi import MessageModel, dll

from check import equal, until

# Of a topic that a send creates.
QUEUES = 4
SUCCESS, RECONSUME_LATER = 0, 1


@dataclass(frozen=True)
class Received:
    """A copy, since the client frees a message once its handler returns."""

    topic: str
    id: str
    body: str
    tags: str
    keys: str
    note: str
    queue: int
    offset: int
    reconsume_times: int
    arrival: float = field(default_factory=time.time)

    @classmethod
    def of(cls, message: RecvMessage) -> "Received":
        return cls(
            topic=message.topic,
            id=message.id,
            body=message.body.decode(),
            tags=message.tags.decode(),
            keys=message.keys.decode(),
            note=message.get_property("note").decode(),
            queue=message.queue_id,
            offset=message.queue_offset,
            reconsume_times=message.reconsume_times,
        )


class Inbox:
    """What a consumer has received, in order of arrival."""

    def __init__(self) -> None:
        self.messages: list[Received] = []

    def bodies(self) -> list[str]:
        return [message.body for message in self.messages]

    def expect(self, wanted: list[str]) -> None:
        """Waits for these bodies, and checks that each came once and that nothing else did."""
        until(f"{len(wanted)} messages", lambda: len(self.messages) >= len(wanted))
        equal("bodies", sorted(wanted), sorted(self.bodies()))


class Clients:
    def __init__(self, name_server: str, scenario: str) -> None:
        self.name_server = name_server
        self.topic = f"python-{scenario}-{time.time_ns() // 1_000_000:x}"
        self.group = f"{self.topic}-group"
        # A consumer that is collected shuts down.
        self.consumers: list[PushConsumer] = []
        self.producer = Producer(f"{self.topic}-producer", timeout=20_000)
        self.producer.set_namesrv_addr(name_server)
        self.producer.start()
        self.puller = PullConsumer(f"{self.topic}-puller")
        self.puller.set_namesrv_addr(name_server)
        self.puller.start()

    def message(self, body: str, tags: str = "") -> Message:
        message = Message(self.topic)
        message.set_body(body)
        if tags:
            message.set_tags(tags)
        return message

    def send(self, message: Message, queue: int = 0) -> tuple[str, int]:
        """Returns the message's id and its offset."""
        result = self.producer.send_orderly(message, queue, retry_times=0)
        equal("send status", SendStatus.OK, result.status)
        return result.msg_id, result.offset

    def send_rounds(self, rounds: int, label: str = "m") -> list[str]:
        """Sends that many messages to each queue, and returns their bodies."""
        bodies = [f"{label}{number}" for number in range(rounds * QUEUES)]
        for number, body in enumerate(bodies):
            self.send(self.message(body), number % QUEUES)
        return bodies

    def await_route(self) -> None:
        """A consumer that starts before the topic is known looks again only after 30 seconds."""

        def is_routed() -> bool:
            try:
                list(self.puller.pull(self.topic, "nothing"))
            except RocketMQException:
                return False
            finally:
                self.puller.offset_table.clear()
            return True

        until(f"a route to {self.topic}", is_routed)

    def pull(self, expression: str = "*", max_messages: int = 32) -> list[Received]:
        """What the last call has not seen, queue by queue."""
        return [Received.of(it) for it in self.puller.pull(self.topic, expression, max_messages)]

    def read(self, count: int) -> list[Received]:
        """Pulls until that many messages have come."""
        self.await_route()
        messages: list[Received] = []

        def has_all() -> bool:
            messages.extend(self.pull())
            return len(messages) >= count

        until(f"{count} messages", has_all)
        return messages

    def consume(
        self,
        expression: str = "*",
        *,
        orderly: bool = False,
        broadcast: bool = False,
        fails: Callable[[Received], bool] = lambda _: False,
    ) -> Inbox:
        """Starts a push consumer with connections of its own."""
        self.await_route()
        inbox = Inbox()

        def receive(_consumer: ctypes.c_void_p, handle: ctypes.c_void_p) -> int:
            message = Received.of(RecvMessage(handle))
            inbox.messages.append(message)
            return RECONSUME_LATER if fails(message) else SUCCESS

        model = MessageModel.BROADCASTING if broadcast else MessageModel.CLUSTERING
        consumer = PushConsumer(self.group, orderly=orderly, message_model=model)
        self.consumers.append(consumer)
        consumer.set_namesrv_addr(self.name_server)
        consumer.set_instance_name(f"member-{len(self.consumers)}")
        consumer.set_thread_count(4)
        # Through `subscribe`, a handler's failure does not reach the C++ library.
        ffi_check(dll.Subscribe(consumer._handle, self.topic.encode(), expression.encode()))
        consumer._register_callback(receive)
        consumer.start()
        return inbox
