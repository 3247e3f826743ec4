package recipe;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.context.annotation.Profile;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;

/** The offset is committed after the listener returns. KafkaRetries says what happens when it throws. */
@Component
@Profile("kafka")
record KafkaConsumer(Inbox inbox, Reservations reservations) {
    @KafkaListener(topics = {"${WAYBILL_KAFKA_TOPIC}", "${WAYBILL_KAFKA_REPLAY_TOPIC}"})
    void handle(ConsumerRecord<byte[], byte[]> record) throws InterruptedException {
        inbox.once(id(record), () -> reservations.reserve(record.value()));
    }

    static String id(ConsumerRecord<?, ?> record) {
        var header = record.headers().lastHeader("id");
        if (header == null || header.value() == null || header.value().length == 0) {
            return record.topic() + "/" + record.partition() + "/" + record.offset();
        }
        return new String(header.value(), UTF_8);
    }
}
