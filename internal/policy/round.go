package policy

import (
	"fmt"
	"strconv"
	"time"
)

// Round spells a live count so that it seldom changes: exact below ten, and above that only its
// leading digit, as in "300+".
func Round(count int64) string {
	if count < 10 {
		return strconv.FormatInt(count, 10)
	}
	unit := int64(1)
	for count/unit >= 10 {
		unit *= 10
	}
	return strconv.FormatInt(count/unit*unit, 10) + "+"
}

// RoundAge spells an age in whole hours or days.
func RoundAge(age time.Duration) string {
	switch {
	case age < time.Hour:
		return "under 1h"
	case age < 48*time.Hour:
		return fmt.Sprintf("%dh", age/time.Hour)
	default:
		return fmt.Sprintf("%dd", age/(24*time.Hour))
	}
}
