// The broker delays, counts and dead-letters whatever is rejected without requeue.
import amqp from 'amqplib'
import { reserve } from './handler.js'
import { once } from './inbox.js'

const { env } = process
const queue = env.WAYBILL_RABBITMQ_QUEUE
const consumer = `rabbitmq:${env.WAYBILL_RABBITMQ_VHOST}:${queue}`

const connection = await amqp.connect(env.AMQP_URL)
const channel = await connection.createChannel()
// Trap: after a lost connection the process would idle for ever. Exit, and be restarted.
channel.on('close', () => process.exit(1))
// Trap: with no prefetch bound, the whole queue is handled at once.
await channel.prefetch(Number(env.WAYBILL_CONCURRENCY))

await channel.consume(queue, async (message) => {
  if (message === null) process.exit(1) // the broker cancelled the subscription
  try {
    await once(consumer, message.properties.messageId, reserve, message.content)
  } catch (error) {
    console.error(`message ${message.properties.messageId} failed:`, error.message)
    // Trap: requeue defaults to true, which redelivers at once with no delay.
    return channel.reject(message, false)
  }
  channel.ack(message) // after the commit, and for a repeat too
})
