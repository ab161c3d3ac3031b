"""One scenario's clients. Its topic and its group have the same name, and exist already."""

import os
from collections.abc import Callable

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
)

from check import equal, until

# No scenario lasts so long.
LONG_SECONDS = 600

# A body, and the number of the attempt to consume it.
Attempt = tuple[str, int]


class Listener(MessageListener):  # type: ignore[misc]
    def __init__(self, succeeds: Callable[[str, int], bool]) -> None:
        self.succeeds = succeeds
        self.attempts: list[Attempt] = []

    def consume(self, message: Message) -> ConsumeResult:
        attempt = (text(message), message.delivery_attempt)
        self.attempts.append(attempt)
        return ConsumeResult.SUCCESS if self.succeeds(*attempt) else ConsumeResult.FAILURE

    def await_attempts(self, count: int) -> list[Attempt]:
        until(f"{count} attempts", lambda: len(self.attempts) >= count)
        return self.attempts


class Checker(TransactionChecker):  # type: ignore[misc]
    def __init__(self, resolve: Callable[[str], int]) -> None:
        self.resolve = resolve

    def check(self, message: Message) -> int:
        return self.resolve(text(message))


class Clients:
    def __init__(self, endpoint: str, scenario: str) -> None:
        self.endpoint = endpoint
        self.name = os.environ["PREFIX"] + scenario
        self.access_key = os.environ.get("ACCESS_KEY", "")
        self.secret_key = os.environ.get("SECRET_KEY", "")
        self.tls = False

    def configuration(self) -> ClientConfiguration:
        credentials = Credentials(self.access_key, self.secret_key)
        return ClientConfiguration(self.endpoint, credentials, request_timeout=15)

    def message(
        self, body: str, properties: dict[str, str] | None = None, **fields: object
    ) -> Message:
        message = Message()
        for field, value in {"topic": self.name, "body": body.encode(), **fields}.items():
            setattr(message, field, value)
        for key, value in (properties or {}).items():
            message.add_property(key, value)
        return message

    def producer(self, topic: str | None = None, checker: Checker | None = None) -> Producer:
        producer = Producer(self.configuration(), [topic or self.name], checker, self.tls)
        producer.startup()
        return producer

    def consumer(
        self, topic: str | None = None, expression: FilterExpression | None = None
    ) -> SimpleConsumer:
        # RocketMQ would not show a dead letter to the group that it came from.
        group = f"{self.name}-reader" if topic and topic.startswith("%DLQ%") else self.name
        subscription = {topic or self.name: expression or FilterExpression()}
        consumer = SimpleConsumer(
            self.configuration(), group, subscription, await_duration=1, tls_enable=self.tls
        )
        consumer.startup()
        # The SDK does not wait for its settings, and RocketMQ fails a receive that overtakes them.
        until("the settings", consumer._init_settings_event.is_set)
        return consumer

    def push(self, succeeds: Callable[[str, int], bool]) -> Listener:
        listener = Listener(succeeds)
        subscription = {self.name: FilterExpression()}
        PushConsumer(self.configuration(), self.name, listener, subscription).startup()
        return listener


def text(message: Message) -> str:
    return bytes(message.body).decode()


def receive(consumer: SimpleConsumer, count: int, invisible_seconds: int) -> list[Message]:
    """Waits for at least so many messages, and acknowledges none."""
    got: list[Message] = []

    def has_enough() -> bool:
        got.extend(consumer.receive(32, invisible_seconds))
        return len(got) >= count

    until(f"{count} messages", has_enough)
    equal("corrupt messages", [], [message for message in got if message.corrupted])
    return got


def expect(consumer: SimpleConsumer, bodies: list[str]) -> list[Message]:
    """Receives and acknowledges these bodies, and checks that nothing else came with them."""
    got = receive(consumer, len(bodies), LONG_SECONDS)
    for message in got:
        consumer.ack(message)
    equal("bodies", sorted(bodies), sorted(map(text, got)))
    return got
