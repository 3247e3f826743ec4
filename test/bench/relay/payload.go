package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

var words = strings.Fields(`amber anchor basket beacon birch cable canvas cedar charger copper cotton crate desk drill fabric filter
	flask garden glass granite hammer harbour indigo jacket kettle ladder lamp leather linen maple marble meadow mirror nickel olive
	orchard paper pepper pillow quartz ribbon river saddle silver socket spruce steel summit timber tripod velvet walnut willow wool`)

// payloads returns varied orders, the same on every run, each of about size bytes as PostgreSQL prints jsonb.
func payloads(size int) []string {
	random := rand.New(rand.NewPCG(1, uint64(size)))
	word := func() string { return words[random.IntN(len(words))] }
	orders := make([]string, min(9973, (16<<20)/size))
	for i := range orders {
		var order strings.Builder
		fmt.Fprintf(&order, `{"order": "%016x", "total": %d.%02d, "placedAt": "2026-%02d-%02dT%02d:%02d:%02dZ"`, random.Uint64(),
			random.IntN(900), random.IntN(100), 1+random.IntN(12), 1+random.IntN(28), random.IntN(24), random.IntN(60), random.IntN(60))
		if size >= 500 {
			fmt.Fprintf(&order, `, "customer": {"id": %d, "email": "%s.%s@example.com", "address": "%d %s %s Road", "member": %t}, "items": [`,
				random.IntN(1e7), word(), word(), random.IntN(300), word(), word(), random.IntN(2) == 0)
			for separator := ""; order.Len() < size-130; separator = ", " {
				fmt.Fprintf(&order, `%s{"sku": "%08X", "name": "%s %s %s", "quantity": %d, "price": %d.%02d}`, separator,
					random.Uint32(), word(), word(), word(), 1+random.IntN(9), random.IntN(200), random.IntN(100))
			}
			order.WriteString("]")
		}
		order.WriteString(`, "note": "` + word())
		for order.Len() < size-5 {
			order.WriteString(" " + word())
		}
		orders[i] = order.String() + `"}`
	}
	return orders
}
