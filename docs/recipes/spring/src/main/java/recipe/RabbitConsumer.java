package recipe;

import org.springframework.amqp.core.Message;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Component;

/** The broker delays, counts and dead-letters whatever is rejected without requeue: see application.yaml. */
@Component
@Profile("rabbitmq")
record RabbitConsumer(Inbox inbox, Reservations reservations) {
    // Trap: a Queue bean would declare the queue again with other arguments, which the broker refuses.
    @RabbitListener(queues = "${WAYBILL_RABBITMQ_QUEUE}")
    void handle(Message message) throws InterruptedException {
        inbox.once(message.getMessageProperties().getMessageId(), () -> reservations.reserve(message.getBody()));
    }
}
