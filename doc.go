// Package lateack runs casts from RabbitMQ through named stages, records each
// transition in Postgres, and acknowledges a delivery only after that.
//
// A [Pipeline] lists the stages of one method. A [Consumer] runs pipelines on
// queues, and a [Publisher] casts work to them. The broker keeps a cast until
// it is finished and the ledger keeps how far it got, so a retry, a restart or
// a replay resumes at the stage that did not finish.
//
// A stage made with RunTx commits its SQL with the transition, exactly once.
// Any other effect happens at least once, under [Cast.IdempotencyKey].
package lateack
