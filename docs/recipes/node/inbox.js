// Runs a handler in the transaction that stores the message's marker.
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'

const MARK = `INSERT INTO waybill_inbox (consumer, key) VALUES ($1, $2)
              ON CONFLICT (consumer, key) DO NOTHING`

const pool = new pg.Pool({ connectionString: process.env.POSTGRES_URL, connectionTimeoutMillis: 5000 })
// Trap: with no listener, a dropped connection ends the process. The query fails as well.
pool.on('error', () => {}).on('connect', (db) => db.on('error', () => {}))

// Resolves when the effect has committed, now or earlier. Waits out a database outage.
export async function once(consumer, id, handler, body, wait = sleep) {
  if (!id) throw new Error('the message has no id, so a repeat could not be recognised')
  for (;;) {
    let db
    try {
      // Trap: pool.query may use another connection each time, and so no transaction.
      db = await pool.connect()
      await db.query('BEGIN; SET LOCAL synchronous_commit = on')
      if ((await db.query(MARK, [consumer, id])).rowCount === 1) await handler(db, body)
      // Trap: if the handler swallowed an SQL error, COMMIT rolls back and does not throw.
      if ((await db.query('COMMIT')).command !== 'COMMIT') throw new Error('the transaction was rolled back')
      return db.release()
    } catch (error) {
      const alive = await db?.query('ROLLBACK').then(() => true, () => false)
      db?.release(!alive)
      if (alive) throw error // the database is there, so this is the message's failure
      console.warn('waiting for the database:', error.message)
      await wait(1000)
    }
  }
}
