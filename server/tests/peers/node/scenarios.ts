// What applications do with the SDK. Each scenario throws if the broker gets it wrong.

import assert from "node:assert/strict";
import { FilterExpression, Producer } from "rocketmq-client-nodejs";
import {
  FilterType,
  TransactionResolution,
} from "rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb";
import { type Clients, expect, fill, LONG_MS, receive } from "./clients";

type Transaction = ReturnType<Producer["beginTransaction"]>;
type Scenario = (clients: Clients) => Promise<void>;

const EXCHANGE = "exchange";
const LABELS = { keys: ["order-7"], properties: new Map([["colour", "grün"]]) };
const THREE_FAILURES = ["poison 1", "poison 2", "poison 3"];

function numbered(count: number): string[] {
  return Array.from({ length: count }, (_, i) => `m${10 + i}`);
}

async function normal(clients: Clients): Promise<void> {
  const [producer, consumer] = [await clients.producer(), await clients.consumer()];
  const receipt = await producer.send(clients.message("你好", { tag: "paid", ...LABELS }));
  const [got] = await expect(consumer, ["你好"]);
  assert.deepEqual(
    [
      got.messageId,
      got.topic,
      got.tag,
      got.keys,
      got.properties.get("colour"),
      got.deliveryAttempt,
    ],
    [receipt.messageId, clients.name, "paid", ["order-7"], "grün", 1],
  );
  const large = "0123456789".repeat(400_000);
  await producer.send(clients.message(large));
  await expect(consumer, [large]);
  await Promise.all([producer.shutdown(), consumer.shutdown()]);
}

/** The SDK trusts the authority in the file GRPC_DEFAULT_SSL_ROOTS_FILE_PATH. */
function tls(clients: Clients): Promise<void> {
  clients.options.sslEnabled = true;
  return normal(clients);
}

async function sendTogether(clients: Clients): Promise<void> {
  const producer = await clients.producer();
  await Promise.all(numbered(50).map((body) => producer.send(clients.message(body))));
  await expect(await clients.consumer(), numbered(50));
}

async function fifo(clients: Clients): Promise<void> {
  const [producer, consumer] = [await clients.producer(), await clients.consumer()];
  const sent = numbered(30).map((body, i) => [`${i % 3}`, body]);
  for (const [messageGroup, body] of sent) {
    await producer.send(clients.message(body, { messageGroup }));
  }
  const got: string[][] = [];
  await fill(got, sent.length, async () => {
    for (const message of await consumer.receive(4, LONG_MS)) {
      got.push([`${message.messageGroup}`, `${message.body}`]);
      await consumer.ack(message);
    }
  });
  // The sort is stable, so it keeps the order within each group.
  const byGroup = ([a]: string[], [b]: string[]): number => a.localeCompare(b);
  assert.deepEqual(got.sort(byGroup), sent.sort(byGroup));
}

async function delay(clients: Clients): Promise<void> {
  const [producer, consumer] = [await clients.producer(), await clients.consumer()];
  // RocketMQ keeps time in whole seconds.
  const due = (Math.floor(Date.now() / 1000) + 3) * 1000;
  await producer.send(clients.message("later", { deliveryTimestamp: new Date(due) }));
  const [got] = await expect(consumer, ["later"]);
  assert(Date.now() >= due - 1000, "it came early");
  assert.deepEqual(got.deliveryTimestamp, new Date(due));
}

async function recall(clients: Clients): Promise<void> {
  const producer = await clients.producer();
  const sent = await producer.send(clients.message("recalled", { delay: 10_000 }));
  const recalled = await producer.recallMessage(clients.name, sent.recallHandle);
  assert.equal(recalled.messageId, sent.messageId);
  await producer.send(clients.message("kept", { delay: 11_000 }));
  await expect(await clients.consumer(), ["kept"]);
}

async function begin(clients: Clients, producer: Producer, body: string): Promise<Transaction> {
  const opened = producer.beginTransaction();
  await producer.send(clients.message(body), opened);
  return opened;
}

async function transaction(clients: Clients): Promise<void> {
  const producer = await clients.producer(clients.name, {
    check: async () => TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED,
  });
  await begin(clients, producer, "open");
  await (await begin(clients, producer, "rolled back")).rollback();
  await (await begin(clients, producer, "committed")).commit();
  await expect(await clients.consumer(), ["committed"]);
}

async function checkBack(clients: Clients): Promise<void> {
  // RocketMQ delivers a message once for each check that commits it. So each is answered once.
  const answered = new Set<string>();
  const producer = await clients.producer(clients.name, {
    check: async ({ body, messageId }) => {
      if (answered.has(messageId)) {
        return TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED;
      }
      answered.add(messageId);
      return `${body}` === "kept" ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
    },
  });
  await begin(clients, producer, "dropped");
  await begin(clients, producer, "kept");
  await expect(await clients.consumer(), ["kept"]);
}

async function push(clients: Clients): Promise<void> {
  const [attempts, producer] = [await clients.push(() => true), await clients.producer()];
  for (const body of numbered(40)) {
    await producer.send(clients.message(body));
  }
  await fill(attempts, 40);
  assert.deepEqual(
    attempts.sort(),
    numbered(40).map((body) => `${body} 1`),
  );
}

function filtered(filter: FilterExpression): Scenario {
  return async (clients) => {
    const producer = await clients.producer();
    for (const n of "0123") {
      const properties = new Map([["n", n]]);
      await producer.send(clients.message(`m${n}`, { tag: `t${n}`, properties }));
    }
    await expect(await clients.consumer(clients.name, filter), ["m1", "m3"]);
  };
}

async function redelivery(clients: Clients): Promise<void> {
  const [producer, consumer] = [await clients.producer(), await clients.consumer()];
  await producer.send(clients.message("done"));
  await consumer.ack((await receive(consumer, 1, 5000))[0]);
  await producer.send(clients.message("forgotten"));
  const [first] = await receive(consumer, 1, 5000);
  const [second] = await expect(consumer, ["forgotten"]);
  assert.deepEqual([second.messageId, second.deliveryAttempt], [first.messageId, 2]);
}

/** One message is hidden for longer and one for less long, so only the second comes again. */
async function invisibility(clients: Clients): Promise<void> {
  const [producer, consumer] = [await clients.producer(), await clients.consumer()];
  await producer.send(clients.message("extended"));
  const [extended] = await receive(consumer, 1, 5000);
  await consumer.changeInvisibleDuration(extended, LONG_MS);
  await producer.send(clients.message("shortened"));
  await consumer.changeInvisibleDuration((await receive(consumer, 1, LONG_MS))[0], 6000);
  const [again] = await expect(consumer, ["shortened"]);
  assert.equal(again.deliveryAttempt, 2);
  await consumer.ack(extended);
}

async function retry(clients: Clients): Promise<void> {
  await (await clients.producer()).send(clients.message("flaky"));
  const attempts = await clients.push((attempt) => attempt !== "flaky 1");
  await fill(attempts, 2);
  assert.deepEqual(attempts, ["flaky 1", "flaky 2"]);
}

async function deadLetter(clients: Clients): Promise<void> {
  await (await clients.producer()).send(clients.message("poison"));
  const attempts = await clients.push(() => false);
  await fill(attempts, 3);
  await expect(await clients.consumer(`%DLQ%${clients.name}`), ["poison"]);
  assert.deepEqual(attempts, THREE_FAILURES);
}

async function fifoDeadLetter(clients: Clients): Promise<void> {
  const producer = await clients.producer();
  for (const body of ["poison", "next"]) {
    await producer.send(clients.message(body, { messageGroup: "g" }));
  }
  const attempts = await clients.push((attempt) => attempt.startsWith("next"));
  await fill(attempts, 4);
  assert.deepEqual(attempts, [...THREE_FAILURES, "next 1"]);
  await expect(await clients.consumer(`%DLQ%${clients.name}`), ["poison"]);
}

async function toRemoting(clients: Clients): Promise<void> {
  const message = clients.message(clients.name, { topic: EXCHANGE, tag: "grpc", ...LABELS });
  await (await clients.producer(EXCHANGE)).send(message);
}

/** The remoting client's tags name each body's compression. */
function fromRemoting(tag: string, repeats: number): Scenario {
  return async (clients) => {
    const consumer = await clients.consumer(EXCHANGE, new FilterExpression(tag));
    const [got] = await expect(consumer, [tag.repeat(repeats)]);
    assert.deepEqual([got.keys, got.properties.get("colour")], [["order-7"], "grün"]);
  };
}

/** The account in ACCESS_KEY may use every topic but secrets. */
async function refused(clients: Clients): Promise<void> {
  const checkRefused = async (topic: string, code: number): Promise<void> => {
    // A producer that names its topic at the start hides why that start failed.
    const producer = new Producer(clients.options);
    await producer.startup();
    await assert.rejects(producer.send(clients.message("m", { topic })), { code });
  };
  await checkRefused("secrets", 40300);
  const accessKey = `${process.env.ACCESS_KEY}`;
  clients.options.sessionCredentials = { accessKey, accessSecret: "another-secret" };
  await checkRefused(clients.name, 40100);
  clients.options.sessionCredentials = undefined;
  await checkRefused(clients.name, 40100);
}

export const SCENARIOS: Record<string, Scenario> = {
  normal,
  tls,
  async: sendTogether,
  fifo,
  delay,
  "delay-recall": recall,
  transaction,
  "transaction-check": checkBack,
  push,
  tags: filtered(new FilterExpression("t1 || t3")),
  sql: filtered(new FilterExpression("n = 1 OR n > 2", FilterType.SQL)),
  redelivery,
  invisibility,
  retry,
  "dead-letter": deadLetter,
  "fifo-dead-letter": fifoDeadLetter,
  "to-remoting": toRemoting,
  "from-plain": fromRemoting("plain", 1),
  "from-zlib": fromRemoting("zlib", 10_000),
  "from-lz4": fromRemoting("lz4", 10_000),
  "from-zstd": fromRemoting("zstd", 10_000),
  refused,
};
