# Each runbook_url is relative to the value monitoring.rules.runbookBase.
groups:
- name: waybill
  rules:
  - alert: WaybillGuaranteeBroken
    expr: max by (namespace, policy, boundary) (waybill_policy_boundary_state{state="Broken"}) == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: {{ $labels.boundary }} is Broken, so messages can be lost or retried without bound."
      runbook_url: guarantee.md
  - alert: WaybillGuaranteeAtRisk
    expr: max by (namespace, policy, boundary) (waybill_policy_boundary_state{state=~"AtRisk|Unknown"}) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: {{ $labels.boundary }} has been at risk or unreadable for 30 minutes."
      runbook_url: guarantee.md
  - alert: WaybillIncidentUnacknowledged
    expr: max by (namespace, policy) (waybill_policy_incidents) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: messages may have been lost in a past window."
      runbook_url: guarantee.md
  - alert: WaybillAuditStale
    expr: time() - max by (namespace, policy) (waybill_policy_last_audit_timestamp_seconds) > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: the broker has not been read for over five minutes."
      runbook_url: audit.md
  - alert: WaybillManagerAbsent
    expr: absent(leader_election_master_status{name="waybill-manager"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "No Waybill manager is leading, so nothing is audited or repaired."
      runbook_url: audit.md
  - alert: WaybillConnectionDown
    expr: max by (namespace, connection) (waybill_connection_up) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.connection }}: the broker does not answer or refuses the login."
      runbook_url: audit.md
  - alert: WaybillDeadLettersGrowing
    expr: max by (namespace, policy) (delta(waybill_policy_dead_letter_messages[5m])) > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: dead letters have been piling up for 15 minutes."
      runbook_url: dead-letters.md
  - alert: WaybillDeadLettersWaiting
    expr: time() - max by (namespace, policy) (waybill_policy_oldest_dead_letter_timestamp_seconds) > 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: a dead letter has waited for over an hour."
      runbook_url: dead-letters.md
  - alert: WaybillConsumerFallingBehind
    expr: |-
      max by (namespace, policy) (deriv(waybill_policy_lag_messages[10m]) or deriv(waybill_policy_depth_messages[10m])) > 0
      and max by (namespace, policy) (waybill_policy_lag_messages or waybill_policy_depth_messages) > 1000
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.policy }}: over 1,000 messages wait, and the number has grown for 30 minutes."
      runbook_url: consumer.md
  - alert: WaybillConsumerPaused
    expr: max by (policy) (waybill_consumer_paused) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.policy }}: intake has been paused by an outage or by failures for ten minutes."
      runbook_url: consumer.md
  - alert: WaybillDeliveryUnacknowledged
    expr: max by (policy) (waybill_consumer_oldest_in_flight_seconds) > 1200
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.policy }}: a delivery has been unacknowledged for over 20 minutes."
      runbook_url: consumer.md
  - alert: WaybillRedeliveriesHigh
    expr: sum by (policy) (rate(waybill_consumer_redeliveries_total[5m])) / sum by (policy) (rate(waybill_consumer_attempts_total[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.policy }}: over a tenth of deliveries are redeliveries."
      runbook_url: consumer.md
  - alert: WaybillRollbacksHigh
    expr: sum by (policy) (rate(waybill_consumer_rollbacks_total[5m])) / sum by (policy) (rate(waybill_consumer_attempts_total[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.policy }}: over a tenth of attempts roll back."
      runbook_url: consumer.md
  # The manager reports this, so it also fires for a relay that has no pod to report the rest.
  - alert: WaybillRelayNotReady
    expr: max by (namespace, relay) (waybill_outboxrelay_ready) == 0
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: the relay has not been Ready for ten minutes."
      runbook_url: relay.md
  - alert: WaybillRelayNotSending
    expr: max by (namespace, relay) (waybill_relay_active) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: no replica has held the lease for ten minutes."
      runbook_url: relay.md
  - alert: WaybillOutboxStuck
    expr: max by (namespace, relay) (waybill_relay_oldest_row_age_seconds) > 300
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: the oldest row has waited for over five minutes."
      runbook_url: relay.md
  - alert: WaybillPublishUnconfirmed
    expr: max by (namespace, relay) (waybill_relay_unconfirmed_publish_age_seconds) > 60
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: the broker has left a publish unconfirmed for over a minute."
      runbook_url: relay.md
  - alert: WaybillPublishOutcomeUnknown
    expr: sum by (namespace, relay) (rate(waybill_relay_publishes_total{outcome="unknown"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: publishes keep ending with no answer, so duplicates are being sent."
      runbook_url: relay.md
  - alert: WaybillRowsParked
    expr: max by (namespace, relay) (waybill_relay_parked_rows) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: rows have been parked for ten minutes."
      runbook_url: relay.md
  - alert: WaybillSlotRetainsWAL
    expr: max by (namespace, relay) (waybill_relay_slot_retained_bytes) > 4 * 1024 ^ 3
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.relay }}: the replication slot keeps over 4 GiB of WAL on the database's disk."
      runbook_url: relay.md
