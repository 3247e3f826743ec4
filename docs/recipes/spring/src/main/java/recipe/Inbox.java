package recipe;

import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Component;
import org.springframework.transaction.CannotCreateTransactionException;
import org.springframework.transaction.TransactionSystemException;
import org.springframework.transaction.support.TransactionTemplate;

/** Runs a handler in the transaction that stores the message's marker. */
@Component
class Inbox {
    private static final String MARK = """
        INSERT INTO waybill_inbox (consumer, key) VALUES (?, ?)
        ON CONFLICT (consumer, key) DO NOTHING""";

    private final JdbcTemplate db;
    private final TransactionTemplate transactions;
    private final String consumer;

    Inbox(JdbcTemplate db, TransactionTemplate transactions, @Value("${recipe.consumer}") String consumer) {
        this.db = db;
        this.transactions = transactions;
        this.consumer = consumer;
    }

    /** Returns when the effect has committed, now or earlier. Waits out a database outage. */
    void once(String id, Runnable handler) throws InterruptedException {
        if (id == null || id.isEmpty()) {
            throw new IllegalArgumentException("the message has no id, so a repeat could not be recognised");
        }
        while (true) {
            try {
                transactions.executeWithoutResult(status -> {
                    db.execute("SET LOCAL synchronous_commit = on");
                    if (db.update(MARK, consumer, id) == 1) {
                        handler.run();
                    }
                });
                return;
            } catch (CannotCreateTransactionException | DataAccessResourceFailureException | TransactionSystemException e) {
                if (reachable()) {
                    throw e; // the database is there, so this is the message's failure
                }
                LoggerFactory.getLogger(Inbox.class).warn("waiting for the database: {}", e.getMessage());
                Thread.sleep(1000);
            }
        }
    }

    private boolean reachable() {
        try {
            db.execute("SELECT 1");
            return true;
        } catch (DataAccessResourceFailureException e) {
            return false;
        }
    }
}
