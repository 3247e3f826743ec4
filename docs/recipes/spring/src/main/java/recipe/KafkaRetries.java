package recipe;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.BackOffExecution;

/**
 * Trap: without this, Spring Kafka tries ten times with no delay, logs the record and commits its
 * offset. The message is gone. Add the profile spring-defaults to see it happen.
 */
@Configuration
@Profile("kafka & !spring-defaults")
class KafkaRetries {
    @Bean
    DefaultErrorHandler errorHandler(KafkaTemplate<?, ?> template,
            @Value("${WAYBILL_KAFKA_DLQ_TOPIC}") String deadLetters,
            @Value("${WAYBILL_RETRY_DELAYS_MS}") List<Long> delays) {
        // Trap: the default is <topic>-dlt, on the source's partition number. -1 lets the producer choose.
        var recoverer = new DeadLetterPublishingRecoverer(template, (record, e) -> new TopicPartition(deadLetters, -1));
        // A replay must keep the id, also one that was taken from the record's position.
        recoverer.setHeadersFunction((record, e) -> new RecordHeaders().add("id", KafkaConsumer.id(record).getBytes(UTF_8)));

        var handler = new DefaultErrorHandler(recoverer, () -> {
            var remaining = delays.iterator();
            return () -> remaining.hasNext() ? remaining.next() : BackOffExecution.STOP;
        });
        // Trap: by default the attempts start again whenever the exception's type changes.
        handler.setResetStateOnExceptionChange(false);
        return handler;
    }
}
