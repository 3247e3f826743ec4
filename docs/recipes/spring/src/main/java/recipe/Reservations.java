package recipe;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;

/** Your code. It joins the inbox's transaction, and throws to have the message retried. */
@Component
record Reservations(JdbcTemplate db, ObjectMapper json) {
    void reserve(byte[] body) {
        try {
            db.update("INSERT INTO reservations (order_id) VALUES (?)", json.readTree(body).required("order").asText());
        } catch (IOException e) {
            // Trap: under @Transactional a checked exception commits, marker and all.
            throw new UncheckedIOException(e);
        }
    }
}
