// Kafka retries nothing, so this retries in place and writes the dead letter itself.
import { setTimeout as sleep } from 'node:timers/promises'
import kafkajs from 'kafkajs'
import snappy from 'kafkajs-snappy'
import { reserve } from './handler.js'
import { once } from './inbox.js'

const { env } = process
const { WAYBILL_KAFKA_TOPIC: source, WAYBILL_KAFKA_GROUP: groupId } = env
const delays = env.WAYBILL_RETRY_DELAYS_MS.split(',').filter(Boolean).map(Number)

// Trap: KafkaJS reads only gzip by itself, and stops at a batch in any other codec.
kafkajs.CompressionCodecs[kafkajs.CompressionTypes.Snappy] = snappy
const kafka = new kafkajs.Kafka({ brokers: env.WAYBILL_KAFKA_BOOTSTRAP_SERVERS.split(',') }) // add ssl and sasl here
const producer = kafka.producer({ allowAutoTopicCreation: false, createPartitioner: kafkajs.Partitioners.DefaultPartitioner })
const consumer = kafka.consumer({ groupId, allowAutoTopicCreation: false })
// Trap: after a crash that it will not retry, the process would idle for ever.
consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || process.exit(1))

function deadLetter({ key, value, headers }, id, error) {
  const kept = Object.entries(headers).filter(([name]) => !name.startsWith('waybill-letter-'))
  const letter = Object.entries({
    format: '1',
    reason: 'AttemptsExhausted',
    attempts: String(delays.length + 1),
    'failed-at': new Date().toISOString(),
    error: String(error.code ?? error.name),
    'origin-topic': source,
  }).map(([name, text]) => [`waybill-letter-${name}`, text])
  headers = Object.fromEntries([...kept, ...letter, ['id', id]])
  return producer.send({ topic: env.WAYBILL_KAFKA_DLQ_TOPIC, acks: -1, messages: [{ key, value, headers }] })
}

// The offset is committed only after this resolves.
// Trap: if it throws, KafkaJS delivers the message again, for ever.
async function eachMessage({ topic, partition, message, heartbeat }) {
  const id = message.headers.id?.toString() || `${topic}/${partition}/${message.offset}`
  // Trap: nothing sends heartbeats in the background, so a plain sleep loses the partition.
  const wait = async (ms) => {
    for (; ms > 0; ms -= 1000) await sleep(Math.min(ms, 1000)).then(heartbeat)
  }
  for (const delay of [...delays, null]) {
    try {
      return await once(`kafka:${groupId}:${source}`, id, reserve, message.value, wait)
    } catch (error) {
      if (error instanceof kafkajs.KafkaJSError) throw error // a rebalance, and not the message's failure
      console.error(`message ${id} failed:`, error.message)
      await (delay === null ? deadLetter(message, id, error) : wait(delay))
    }
  }
}

await Promise.all([producer.connect(), consumer.connect()])
// Trap: without fromBeginning, a group with no offsets skips all that is already there.
await consumer.subscribe({ topics: [source, env.WAYBILL_KAFKA_REPLAY_TOPIC], fromBeginning: true })
await consumer.run({ eachMessage })
