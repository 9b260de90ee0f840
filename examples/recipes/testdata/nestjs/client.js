"use strict";

// NestJS's own client, with nothing but a URL and a queue. It prints what each call comes to.

require("reflect-metadata");
const { Logger } = require("@nestjs/common");
const { ClientProxyFactory, Transport } = require("@nestjs/microservices");
const { lastValueFrom } = require("rxjs");

async function main() {
  Logger.overrideLogger(["error"]);
  const client = ClientProxyFactory.create({
    transport: Transport.RMQ,
    options: { urls: [process.env.AMQP_URL], queue: process.argv[2] },
  });
  await lastValueFrom(client.emit("halve", 100));
  const calls = [
    [{ cmd: "sum" }, [1, 2, 3]],
    [{ cmd: "sum" }, []],
    ["halve", 0],
    ["halve", 7],
    ["halve", "seven"],
    ["triple", 7],
  ];
  for (const [pattern, data] of calls) {
    await lastValueFrom(client.send(pattern, data)).then(
      (result) => console.log("result", JSON.stringify(result)),
      (error) => console.log("error", error.message),
    );
  }
  await client.close();
}

main();
