// Package rabbitmq is all of Waybill's I/O with RabbitMQ: the connection, the confirmed publisher,
// the consumer's source, and the [Admin] that reads and changes a virtual host.
package rabbitmq
