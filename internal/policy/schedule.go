package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waybill-operator/waybill/internal/topology"
	"github.com/waybill-operator/waybill/pkg/delivery"
)

// schedule spells the retries, as in "4 attempts: 1s, 2s, 4s apart".
func schedule(p *topology.Policy) string {
	retry := p.Retry
	if retry.MaxAttempts == 1 {
		return "1 attempt"
	}
	var delays []string
	for _, delay := range retry.Delays() {
		delays = append(delays, delivery.FormatDuration(delay))
	}
	if distinct := slices.Compact(slices.Clone(delays)); len(delays) > len(distinct)+2 {
		delays = distinct
		if last := len(delays) - 1; last > 0 {
			delays[last] = "then " + delays[last]
		}
	}
	return fmt.Sprintf("%d attempts: %s apart", retry.MaxAttempts, strings.Join(delays, ", "))
}
