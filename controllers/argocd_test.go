package controllers

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	lua "github.com/yuin/gopher-lua"
	"sigs.k8s.io/yaml"
)

// Argo CD runs health checks in this same interpreter.
func TestTheArgoCDHealthCheckGatesOnProgrammed(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../config/argocd/argocd-cm-patch.yaml")
	require.NoError(t, err)
	var patch struct{ Data map[string]string }
	require.NoError(t, yaml.Unmarshal(text, &patch))
	script := patch.Data["resource.customizations.health.waybill.dev_DeliveryPolicy"]

	status := func(generation int, accepted, programmed string) string {
		conditions := `{type = "Ready", status = "False", reason = "AutoAck"}`
		for kind, state := range map[string]string{"Accepted": accepted, "Programmed": programmed} {
			holds, reason, _ := strings.Cut(state, " ")
			conditions += fmt.Sprintf(`, {type = %q, status = %q, reason = %q, message = "why"}`, kind, holds, reason)
		}
		return fmt.Sprintf(`{observedGeneration = %d, summary = "why", conditions = {%s}}`, generation, conditions)
	}
	for name, c := range map[string]struct{ status, health string }{
		"new":                       {"nil", "Progressing"},
		"edited":                    {status(1, "True Accepted", "True Programmed"), "Progressing"},
		"programmed, and not Ready": {status(2, "True Accepted", "True Programmed"), "Healthy"},
		"its connection is to come": {status(2, "False ConnectionNotFound", "False NotAccepted"), "Progressing"},
		"conflicted":                {status(2, "False Conflicted", "False NotAccepted"), "Degraded"},
		"waiting for approval":      {status(2, "True Accepted", "False ApprovalRequired"), "Suspended"},
		"blocked":                   {status(2, "True Accepted", "False ClusterTooSmall"), "Degraded"},
	} {
		t.Run(name, func(t *testing.T) {
			vm := lua.NewState()
			defer vm.Close()
			require.NoError(t, vm.DoString("obj = {metadata = {generation = 2}, status = "+c.status+"}\n"+script))
			assert.Equal(t, c.health, vm.GetField(vm.Get(-1), "status").String())
			assert.Equal(t, lua.LTString, vm.GetField(vm.Get(-1), "message").Type())
		})
	}
}
