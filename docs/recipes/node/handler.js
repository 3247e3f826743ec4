// Your code. It writes through db, and throws to have the message retried.
export async function reserve(db, body) {
  await db.query('INSERT INTO reservations (order_id) VALUES ($1)', [JSON.parse(body).order])
}
