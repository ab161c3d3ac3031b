import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import {
  type BaseClientOptions,
  ConsumeResult,
  FilterExpression,
  type MessageOptions,
  type MessageView,
  Producer,
  PushConsumer,
  SimpleConsumer,
  type TransactionChecker,
} from "rocketmq-client-nodejs";

/** No scenario lasts so long. */
export const LONG_MS = 600_000;
/** For what should happen at once; long, because the machine may be busy. */
const PATIENCE_MS = 60_000;

/** One scenario's clients. Its topic and its group have the same name, and exist already. */
export class Clients {
  readonly name: string;
  /** Each client takes them as they are when that client starts. */
  readonly options: BaseClientOptions;

  constructor(endpoints: string, scenario: string) {
    const { PREFIX, ACCESS_KEY: accessKey, SECRET_KEY: accessSecret } = process.env;
    const sessionCredentials = accessKey && accessSecret ? { accessKey, accessSecret } : undefined;
    this.name = PREFIX + scenario;
    this.options = { endpoints, namespace: "", requestTimeout: 15_000, sessionCredentials };
  }

  message(body: string, fields: Partial<MessageOptions> = {}): MessageOptions {
    return { topic: this.name, body: Buffer.from(body), ...fields };
  }

  async producer(topic: string = this.name, checker?: TransactionChecker): Promise<Producer> {
    const producer = new Producer({ ...this.options, topic, checker });
    await producer.startup();
    return producer;
  }

  async consumer(
    topic: string = this.name,
    filter: FilterExpression = FilterExpression.SUB_ALL,
  ): Promise<SimpleConsumer> {
    const consumer = new SimpleConsumer({
      ...this.options,
      // RocketMQ would not show a dead letter to the group that it came from.
      consumerGroup: topic.startsWith("%DLQ%") ? `${this.name}-reader` : this.name,
      subscriptions: new Map([[topic, filter]]),
      awaitDuration: 1000,
    });
    await consumer.startup();
    return consumer;
  }

  /** Starts a push consumer, and returns the growing list of its attempts, as "body number". */
  async push(succeeds: (attempt: string) => boolean): Promise<string[]> {
    const attempts: string[] = [];
    const consume = (message: MessageView): ConsumeResult => {
      const attempt = `${message.body} ${message.deliveryAttempt}`;
      attempts.push(attempt);
      return succeeds(attempt) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    };
    await new PushConsumer({
      ...this.options,
      consumerGroup: this.name,
      subscriptions: new Map([[this.name, "*"]]),
      messageListener: { consume },
    }).startup();
    return attempts;
  }
}

/** Waits until a list has so many items, and calls `step` meanwhile. */
export async function fill(
  list: unknown[],
  count: number,
  step: () => Promise<unknown> = () => setTimeout(20),
): Promise<void> {
  const deadline = Date.now() + PATIENCE_MS;
  while (list.length < count) {
    assert(Date.now() < deadline, `waited in vain for ${count} messages; got ${list}`);
    await step();
  }
}

/** Waits for at least so many messages, and acknowledges none. */
export async function receive(
  consumer: SimpleConsumer,
  count: number,
  invisibleMs: number,
): Promise<MessageView[]> {
  const got: MessageView[] = [];
  await fill(got, count, async () => got.push(...(await consumer.receive(32, invisibleMs))));
  assert(!got.some((message) => message.corrupted), "a digest is wrong");
  return got;
}

/** Receives and acknowledges these bodies, and checks that nothing else came with them. */
export async function expect(consumer: SimpleConsumer, bodies: string[]): Promise<MessageView[]> {
  const got = await receive(consumer, bodies.length, LONG_MS);
  await Promise.all(got.map((message) => consumer.ack(message)));
  assert.deepEqual(got.map((message) => `${message.body}`).sort(), [...bodies].sort());
  return got;
}
