package chart

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/waybill-operator/waybill/hack/sandbox/tools"
	"github.com/waybill-operator/waybill/test/testenv"
)

// series are promtool's: a name with labels, and a value for each minute.
type series map[string]string

// For each alert, an hour of samples in which the trouble lasts, and one in which it passes or is slight.
var alertCases = map[string]struct{ lasting, passing series }{
	"WaybillGuaranteeBroken":        one(`waybill_policy_boundary_state{state="Broken"}`, "1x60", "1 stale"),
	"WaybillGuaranteeAtRisk":        one(`waybill_policy_boundary_state{state="Unknown"}`, "1x60", "_x40 1x20"),
	"WaybillIncidentUnacknowledged": one("waybill_policy_incidents", "1x60", "0x60"),
	"WaybillAuditStale":             one("waybill_policy_last_audit_timestamp_seconds", "0x60", "0+60x60"),
	"WaybillManagerAbsent":          one(`leader_election_master_status{name="waybill-manager"}`, "0x60", "1x57 0x3"),
	"WaybillConnectionDown":         one("waybill_connection_up", "0x60", "1x57 0x3"),
	"WaybillDeadLettersGrowing":     one("waybill_policy_dead_letter_messages", "0+1x60", "0x57 500x3"),
	"WaybillDeadLettersWaiting":     one("waybill_policy_oldest_dead_letter_timestamp_seconds", "-600x60", "600x60"),
	"WaybillConsumerFallingBehind":  one("waybill_policy_depth_messages", "0+100x60", "90000-100x60"),
	"WaybillConsumerPaused":         one("waybill_consumer_paused", "1x60", "0x55 1x5"),
	"WaybillDeliveryUnacknowledged": one("waybill_consumer_oldest_in_flight_seconds", "0+60x60", "755x60"),
	"WaybillRedeliveriesHigh":       shareOfAttempts("waybill_consumer_redeliveries_total"),
	"WaybillRollbacksHigh":          shareOfAttempts("waybill_consumer_rollbacks_total"),
	"WaybillRelayNotReady":          one("waybill_outboxrelay_ready", "0x60", "1x55 0x5"),
	"WaybillRelayNotSending": {
		series{`waybill_relay_active{pod="a"}`: "0x60"},
		series{`waybill_relay_active{pod="a"}`: "0x60", `waybill_relay_active{pod="b"}`: "1x60"},
	},
	"WaybillOutboxStuck":           one("waybill_relay_oldest_row_age_seconds", "0+60x60", "0x57 400x3"),
	"WaybillPublishUnconfirmed":    one("waybill_relay_unconfirmed_publish_age_seconds", "0+60x60", "0x57 90x3"),
	"WaybillPublishOutcomeUnknown": one(`waybill_relay_publishes_total{outcome="unknown"}`, "0+1x60", "0x57 500x3"),
	"WaybillRowsParked":            one("waybill_relay_parked_rows", "1x60", "0x55 9x5"),
	"WaybillSlotRetainsWAL":        one("waybill_relay_slot_retained_bytes", "5000000000x60", "1000000000x60"),
}

func one(name, lasting, passing string) (c struct{ lasting, passing series }) {
	c.lasting, c.passing = series{name: lasting}, series{name: passing}
	return c
}

func shareOfAttempts(name string) struct{ lasting, passing series } {
	c := one(name, "0+20x60", "0+5x60")
	c.lasting["waybill_consumer_attempts_total"], c.passing["waybill_consumer_attempts_total"] = "0+100x60", "0+100x60"
	return c
}

type fields = map[string]any

func promtool(t *testing.T, files map[string]any, args ...string) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		text, err := yaml.Marshal(content)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}
	command := exec.CommandContext(t.Context(), testenv.Tool(t, tools.Promtool, "promtool"), args...)
	command.Dir = dir
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestEachAlertFiresOnLastingTroubleOnlyAndHasARunbook(t *testing.T) {
	t.Parallel()
	objects := render(t, "crds.install=false", "monitoring.rules.enabled=true", "monitoring.podMonitors.enabled=true")
	assert.Len(t, objects["PodMonitor"], 3)
	rules := &objects["PrometheusRule"][0].Spec
	var spec struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	require.NoError(t, rules.Decode(&spec))
	require.Len(t, spec.Groups[0].Rules, len(alertCases))

	var tests []fields
	for _, rule := range spec.Groups[0].Rules {
		runbook, err := os.ReadFile(filepath.Join(testenv.Root(t), rule.Annotations["runbook_url"]))
		require.NoError(t, err)
		assert.Contains(t, string(runbook), rule.Alert)
		require.Contains(t, alertCases, rule.Alert)
		for firing, samples := range []series{alertCases[rule.Alert].passing, alertCases[rule.Alert].lasting} {
			var input []fields
			for name, values := range samples {
				input = append(input, fields{"series": name, "values": values})
			}
			tests = append(tests, fields{"interval": "1m", "input_series": input, "promql_expr_test": []fields{{
				"expr":      fmt.Sprintf(`count(ALERTS{alertname=%q, alertstate="firing"}) or vector(0)`, rule.Alert),
				"eval_time": "60m", "exp_samples": []fields{{"labels": "{}", "value": firing}},
			}}})
		}
	}
	promtool(t, fields{"rules.yaml": rules, "tests.yaml": fields{"rule_files": []string{"rules.yaml"}, "tests": tests}}, "test", "rules", "tests.yaml")
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	file := render(t, "crds.install=false", "monitoring.dashboard.enabled=true")["ConfigMap"][0].Data["waybill.json"]
	require.NoError(t, json.Unmarshal([]byte(file), &dashboard))
	var rules []fields
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expr := strings.NewReplacer("$__rate_interval", "1m", "$namespace", ".*").Replace(target.Expr)
			rules = append(rules, fields{"record": fmt.Sprint("query_", len(rules)), "expr": expr})
		}
	}
	require.NotEmpty(t, rules)
	promtool(t, fields{"rules.yaml": fields{"groups": []fields{{"name": "dashboard", "rules": rules}}}}, "check", "rules", "rules.yaml")
}
