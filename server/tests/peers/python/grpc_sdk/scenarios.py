"""What applications do with the SDK. Each scenario raises if the broker gets it wrong."""

import io
import logging
import time
from collections.abc import Callable
from functools import partial

from rocketmq import FilterExpression, Producer, Transaction, TransactionResolution
from rocketmq.grpc_protocol import FilterType

from check import equal, until
from grpc_sdk.clients import LONG_SECONDS, Checker, Clients, expect, receive, text

EXCHANGE = "exchange"
UNKNOWN = TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED
UNAUTHORIZED = "40100"
FORBIDDEN = "40300"
COLOUR = {"colour": "grün"}
THREE_FAILURES = [("poison", 1), ("poison", 2), ("poison", 3)]


def normal(clients: Clients) -> None:
    producer, consumer = clients.producer(), clients.consumer()
    receipt = producer.send(clients.message("你好", COLOUR, tag="paid", keys="order-7"))
    [got] = expect(consumer, ["你好"])
    equal("id", receipt.message_id, got.message_id)
    equal(
        "topic, tag and keys", (clients.name, "paid", {"order-7"}), (got.topic, got.tag, got.keys)
    )
    equal("property", "grün", got.properties["colour"])
    equal("attempt", 1, got.delivery_attempt)
    large = "0123456789" * 400_000
    producer.send(clients.message(large))
    expect(consumer, [large])
    producer.shutdown()
    consumer.shutdown()


def tls(clients: Clients) -> None:
    """The SDK trusts the authority in the file GRPC_DEFAULT_SSL_ROOTS_FILE_PATH."""
    clients.tls = True
    normal(clients)


def send_async(clients: Clients) -> None:
    producer = clients.producer()
    bodies = [f"m{i}" for i in range(50)]
    for future in [producer.send_async(clients.message(body)) for body in bodies]:
        future.result()
    expect(clients.consumer(), bodies)


def fifo(clients: Clients) -> None:
    producer, consumer = clients.producer(), clients.consumer()
    sent = [(str(i % 3), f"m{i}") for i in range(30)]
    for group, body in sent:
        producer.send(clients.message(body, message_group=group))
    got: list[tuple[str, str]] = []

    def has_all() -> bool:
        for message in consumer.receive(4, LONG_SECONDS):
            got.append((message.message_group, text(message)))
            consumer.ack(message)
        return len(got) >= len(sent)

    until("30 messages", has_all)
    # The sort is stable, so it keeps the order within each group.
    equal("order", sorted(sent, key=lambda it: it[0]), sorted(got, key=lambda it: it[0]))


def delay(clients: Clients) -> None:
    producer, consumer = clients.producer(), clients.consumer()
    due = int(time.time()) + 3
    producer.send(clients.message("later", delivery_timestamp=due))
    [got] = expect(consumer, ["later"])
    # RocketMQ keeps time in whole seconds.
    equal("it came early", False, time.time() < due - 1)
    equal("delivery time", due * 1000, got.delivery_timestamp)


def recall(clients: Clients) -> None:
    producer = clients.producer()
    due = int(time.time()) + 10
    sent = producer.send(clients.message("recalled", delivery_timestamp=due))
    equal("id", sent.message_id, producer.recall_message(clients.name, sent.recall_handle))
    producer.send(clients.message("kept", delivery_timestamp=due + 1))
    expect(clients.consumer(), ["kept"])


def begin(clients: Clients, producer: Producer, body: str) -> Transaction:
    opened = producer.begin_transaction()
    producer.send(clients.message(body), opened)
    return opened


def transaction(clients: Clients) -> None:
    producer = clients.producer(checker=Checker(lambda _: UNKNOWN))
    begin(clients, producer, "open")
    begin(clients, producer, "rolled back").rollback()
    begin(clients, producer, "committed").commit()
    expect(clients.consumer(), ["committed"])


def check_back(clients: Clients) -> None:
    resolutions = {"dropped": TransactionResolution.ROLLBACK, "kept": TransactionResolution.COMMIT}
    # RocketMQ delivers a message once for each check that commits it. So each is answered once.
    producer = clients.producer(checker=Checker(lambda body: resolutions.pop(body, UNKNOWN)))
    for body in list(resolutions):
        begin(clients, producer, body)
    expect(clients.consumer(), ["kept"])


def push(clients: Clients) -> None:
    listener, producer = clients.push(lambda _body, _attempt: True), clients.producer()
    bodies = [f"m{i}" for i in range(10, 50)]
    for body in bodies:
        producer.send(clients.message(body))
    equal("attempts", [(body, 1) for body in bodies], sorted(listener.await_attempts(len(bodies))))


def filtered(expression: FilterExpression, clients: Clients) -> None:
    producer = clients.producer()
    for n in "0123":
        producer.send(clients.message(f"m{n}", {"n": n}, tag=f"t{n}"))
    expect(clients.consumer(expression=expression), ["m1", "m3"])


def redelivery(clients: Clients) -> None:
    producer, consumer = clients.producer(), clients.consumer()
    producer.send(clients.message("done"))
    consumer.ack(receive(consumer, 1, 5)[0])
    producer.send(clients.message("forgotten"))
    [first] = receive(consumer, 1, 5)
    [second] = expect(consumer, ["forgotten"])
    equal("id and attempt", (first.message_id, 2), (second.message_id, second.delivery_attempt))


def invisibility(clients: Clients) -> None:
    """One message is hidden for longer and one for less long, so only the second comes again."""
    producer, consumer = clients.producer(), clients.consumer()
    producer.send(clients.message("extended"))
    [extended] = receive(consumer, 1, 5)
    consumer.change_invisible_duration(extended, LONG_SECONDS)
    producer.send(clients.message("shortened"))
    consumer.change_invisible_duration(receive(consumer, 1, LONG_SECONDS)[0], 6)
    equal("attempt", 2, expect(consumer, ["shortened"])[0].delivery_attempt)
    consumer.ack(extended)


def retry(clients: Clients) -> None:
    clients.producer().send(clients.message("flaky"))
    listener = clients.push(lambda _, attempt: attempt > 1)
    equal("attempts", [("flaky", 1), ("flaky", 2)], listener.await_attempts(2))


def dead_letter(clients: Clients) -> None:
    clients.producer().send(clients.message("poison"))
    attempts = clients.push(lambda _body, _attempt: False).await_attempts(3)
    expect(clients.consumer(f"%DLQ%{clients.name}"), ["poison"])
    equal("attempts", THREE_FAILURES, attempts)


def fifo_dead_letter(clients: Clients) -> None:
    producer = clients.producer()
    for body in ["poison", "next"]:
        producer.send(clients.message(body, message_group="g"))
    attempts = clients.push(lambda body, _: body == "next").await_attempts(4)
    equal("bodies", ["poison"] * 3 + ["next"], [body for body, _ in attempts])
    expect(clients.consumer(f"%DLQ%{clients.name}"), ["poison"])


def to_remoting(clients: Clients) -> None:
    message = clients.message(clients.name, COLOUR, topic=EXCHANGE, tag="grpc", keys="order-7")
    clients.producer(EXCHANGE).send(message)


def from_remoting(tag: str, repeats: int, clients: Clients) -> None:
    """The remoting client's tags name each body's compression."""
    [got] = expect(clients.consumer(EXCHANGE, FilterExpression(tag)), [tag * repeats])
    equal("keys and property", ({"order-7"}, "grün"), (got.keys, got.properties["colour"]))


def check_refused(clients: Clients, topic: str, what: str, code: str) -> None:
    """The SDK gives the cause of a refused route only in its log."""
    log = io.StringIO()
    logging.getLogger("rocketmq-python-client").addHandler(logging.StreamHandler(log))
    try:
        clients.producer(topic).send(clients.message("m", topic=topic))
    except Exception:
        if f"{code}, " not in log.getvalue():
            raise
    else:
        raise AssertionError(f"{what} was not refused")


def refused(clients: Clients) -> None:
    """The account in ACCESS_KEY may use every topic but secrets."""
    check_refused(clients, "secrets", "a forbidden topic", FORBIDDEN)
    clients.secret_key = "another-secret"
    check_refused(clients, clients.name, "a wrong secret", UNAUTHORIZED)
    clients.access_key = clients.secret_key = ""
    check_refused(clients, clients.name, "a client without credentials", UNAUTHORIZED)


SCENARIOS: dict[str, Callable[[Clients], None]] = {
    "normal": normal,
    "tls": tls,
    "async": send_async,
    "fifo": fifo,
    "delay": delay,
    "delay-recall": recall,
    "transaction": transaction,
    "transaction-check": check_back,
    "push": push,
    "tags": partial(filtered, FilterExpression("t1 || t3")),
    "sql": partial(filtered, FilterExpression("n = 1 OR n > 2", FilterType.SQL)),
    "redelivery": redelivery,
    "invisibility": invisibility,
    "retry": retry,
    "dead-letter": dead_letter,
    "fifo-dead-letter": fifo_dead_letter,
    "to-remoting": to_remoting,
    "from-plain": partial(from_remoting, "plain", 1),
    "from-zlib": partial(from_remoting, "zlib", 10_000),
    "from-lz4": partial(from_remoting, "lz4", 10_000),
    "from-zstd": partial(from_remoting, "zstd", 10_000),
    "refused": refused,
}
