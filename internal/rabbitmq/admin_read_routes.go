package rabbitmq

import (
	"context"
	"slices"

	"github.com/waybill-operator/waybill/internal/topology"
)

// RoutedKeys returns patterns, written as a topic exchange's binding keys, for the routing keys that
// an exchange or its alternates pass on. Where the key does not decide, the pattern is #.
func (a *Admin) RoutedKeys(ctx context.Context, exchange string) (keys []string, err error) {
	var seen []string
	for exchange != "" && !slices.Contains(seen, exchange) {
		seen = append(seen, exchange)
		var w wireExchange
		if err = a.api.get(ctx, a.in("exchanges", exchangeQuery, exchange), &w); isNotFound(err) {
			return keys, nil
		} else if err != nil {
			return nil, err
		}
		err = each(ctx, a.api, a.in("exchanges", "", exchange, "bindings", "source"), func(b wireBinding) {
			if w.Type != "topic" && w.Type != "direct" {
				b.Key = "#"
			}
			keys = append(keys, b.Key)
		})
		if err != nil {
			return nil, err
		}
		if exchange, err = a.alternateOf(ctx, w); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// alternateOf follows the broker, for which an argument outranks a policy.
func (a *Admin) alternateOf(ctx context.Context, w wireExchange) (string, error) {
	const setting = "alternate-exchange"
	if name, set := new(tables).decode(w.Arguments).Text(setting); set || w.Policy == "" {
		return name, nil
	}
	var policy topology.RabbitPolicy
	err := a.api.get(ctx, a.in("policies", "", w.Policy), &policy)
	name, _ := policy.Definition.Text(setting)
	return name, err
}
