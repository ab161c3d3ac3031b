// Runs scenarios with the gRPC SDK, side by side.

import { Clients } from "./clients";
import { SCENARIOS } from "./scenarios";

async function passes(endpoint: string, name: string): Promise<boolean> {
  const start = Date.now();
  try {
    await SCENARIOS[name](new Clients(endpoint, name));
  } catch (failure) {
    console.log(`FAILED ${name}:`, failure);
    return false;
  }
  console.log(`ok ${name} (${Date.now() - start} ms)`);
  return true;
}

async function main([endpoint, ...names]: string[]): Promise<number> {
  if (names.length === 0 || !names.every((name) => name in SCENARIOS)) {
    console.error("usage: main.js ENDPOINT SCENARIO...");
    console.error(`scenarios: ${Object.keys(SCENARIOS).join(" ")}`);
    return 2;
  }
  const results = await Promise.all(names.map((name) => passes(endpoint, name)));
  return results.every(Boolean) ? 0 : 1;
}

// Clients take seconds to shut down, so the process ends without them.
main(process.argv.slice(2)).then(process.exit);
