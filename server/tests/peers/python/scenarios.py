"""What applications do. A scenario raises if the broker gets it wrong."""

import time
from collections.abc import Callable

from rocketmq.client import SendStatus

from check import equal, until
from clients import QUEUES, Clients


def sync(clients: Clients) -> None:
    message = clients.message("one", "red")
    message.set_keys("order-7")
    equal("send status", SendStatus.OK, clients.producer.send_sync(message).status)
    [got] = clients.read(1)
    equal("message", ("one", "red", "order-7", 0), (got.body, got.tags, got.keys, got.offset))


def one_way(clients: Clients) -> None:
    clients.send(clients.message("first"))
    clients.producer.send_oneway(clients.message("unanswered"))
    equal("bodies", ["first", "unanswered"], sorted(it.body for it in clients.read(2)))


def batch(clients: Clients) -> None:
    """RocketMQ fails this: it does not take the client's `batch=1` for true."""
    bodies = [f"m{number}" for number in range(5)]
    result = clients.producer.send_batch([clients.message(body, body) for body in bodies])
    equal("send status", SendStatus.OK, result.status)
    got = [(it.offset, it.body, it.tags) for it in clients.read(len(bodies))]
    equal("messages", [(offset, body, body) for offset, body in enumerate(bodies)], got)


def large_bodies(clients: Clients) -> None:
    """The client compresses what is longer than 4 KiB."""
    body = " ".join(str(number) for number in range(20_000))
    clients.send(clients.message(body))
    equal("bodies", [body], [it.body for it in clients.read(1)])


def non_ascii(clients: Clients) -> None:
    text = 'é订单🚀"\\'
    message = clients.message(text, "订单")
    message.set_property("note", text)
    clients.send(message)
    [got] = clients.read(1)
    equal("message", (text, "订单", text), (got.body, got.tags, got.note))


def push(clients: Clients) -> None:
    # More than one pull returns.
    bodies = clients.send_rounds(40, "before")
    inbox = clients.consume()
    inbox.expect(bodies)
    inbox.expect(bodies + clients.send_rounds(1, "after"))


def send_colours(clients: Clients) -> None:
    # "Aa" and "BB" have the same hash.
    for tag in ["", "red", "green", "Aa", "BB", "blue"]:
        clients.send(clients.message(tag or "untagged", tag))


def tags(clients: Clients) -> None:
    send_colours(clients)
    clients.consume("red || Aa||blue").expect(["red", "Aa", "blue"])


def broadcast(clients: Clients) -> None:
    """A new member starts at the end, so messages are sent until both have one."""
    clients.send(clients.message("first"))
    inboxes = [clients.consume(broadcast=True) for _ in range(2)]

    def share_a_message() -> bool:
        clients.send(clients.message(f"m{time.time_ns()}"))
        return bool(set(inboxes[0].bodies()) & set(inboxes[1].bodies()))

    until("a message that reaches both members", share_a_message)


def reset_broadcast(clients: Clients) -> None:
    """Whoever runs this resets the group to the start, once it says that it has joined."""
    clients.topic, clients.group = "orders", "billing"
    clients.send(clients.message("old"))
    inbox = clients.consume(broadcast=True)

    def has_joined() -> bool:
        for queue in range(QUEUES):
            clients.send(clients.message("new"), queue)
        return len({it.queue for it in inbox.messages}) == QUEUES

    until("a message from each queue", has_joined)
    equal("the old message before the reset", False, "old" in inbox.bodies())
    print("joined", flush=True)
    until("the old message", lambda: "old" in inbox.bodies())


def pull(clients: Clients) -> None:
    bodies = clients.send_rounds(10)
    by_queue = [(at % QUEUES, at // QUEUES, body) for at, body in enumerate(bodies)]
    got = [(it.queue, it.offset, it.body) for it in clients.read(len(bodies))]
    equal("messages", sorted(by_queue), sorted(got))
    equal("messages after the end", [], clients.pull())


def pull_tags(clients: Clients) -> None:
    send_colours(clients)
    clients.await_route()
    got: list[str] = []

    def has_the_last() -> bool:
        got.extend(it.body for it in clients.pull("Aa || blue", max_messages=1))
        return "blue" in got

    until("the last message", has_the_last)
    equal("bodies", ["Aa", "blue"], got)


def partitioned_order(clients: Clients) -> None:
    bodies = clients.send_rounds(25)
    inbox = clients.consume(orderly=True)
    inbox.expect(bodies)
    for queue in range(QUEUES):
        got = [it.body for it in inbox.messages if it.queue == queue]
        equal(f"order in queue {queue}", bodies[queue::QUEUES], got)


def retry(clients: Clients) -> None:
    """Delay levels 3 and 4, the first two retries, must be 1 second each."""
    sent_id, _ = clients.send(clients.message("flaky"))
    inbox = clients.consume(fails=lambda message: message.reconsume_times < 2)
    inbox.expect(["flaky"] * 3)
    attempts = [(it.topic, it.id, it.reconsume_times) for it in inbox.messages]
    equal("attempts", [(clients.topic, sent_id, times) for times in range(3)], attempts)


def delay_levels(clients: Clients) -> None:
    """Level 2 must be 3 seconds."""
    message = clients.message("delayed")
    message.set_delay_time_level(2)
    start = time.time()
    clients.send(message)
    clients.send(clients.message("prompt"))
    got = {it.body: it.arrival - start for it in clients.read(2)}
    equal("bodies", ["delayed", "prompt"], sorted(got))
    # Brokers keep whole milliseconds.
    equal(f"having waited, with {got}", True, got["delayed"] > 2.999)


SCENARIOS: dict[str, Callable[[Clients], None]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in [
        sync,
        one_way,
        batch,
        large_bodies,
        non_ascii,
        push,
        tags,
        broadcast,
        reset_broadcast,
        pull,
        pull_tags,
        partitioned_order,
        retry,
        delay_levels,
    ]
}
