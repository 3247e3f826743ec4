package delivery

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
)

// Forever is the retention of what never expires. It is longer than any other duration.
const Forever = time.Duration(math.MaxInt64)

// Day is the unit "d".
const Day = 24 * time.Hour

const foreverText = "Forever"

var (
	durationUnits = []struct {
		suffix string
		size   time.Duration
	}{{"d", Day}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}}

	// One group for each of durationUnits, in the same order.
	durationPattern = regexp.MustCompile(`^(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?(?:(\d+)ms)?$`)
)

// ParseDuration reads whole numbers of d, h, m, s and ms, largest unit first,
// as in "500ms", "1h30m" or "7d". It also reads "Forever".
func ParseDuration(text string) (time.Duration, error) {
	if text == foreverText {
		return Forever, nil
	}
	match := durationPattern.FindStringSubmatch(text)
	if match == nil || text == "" {
		return 0, fmt.Errorf("%q is no duration: write whole numbers, largest unit first, as in 500ms, 1h30m or 7d", text)
	}
	var total time.Duration
	for i, unit := range durationUnits {
		digits := match[i+1]
		if digits == "" {
			continue
		}
		count, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || count > int64((Forever-total)/unit.size) {
			return 0, fmt.Errorf("%q is too long a duration: the limit is 292 years, or write Forever", text)
		}
		total += time.Duration(count) * unit.size
	}
	return total, nil
}

// FormatDuration spells d in its largest whole unit, as in "125s" or "10m".
// Parts of a millisecond are dropped.
func FormatDuration(d time.Duration) string {
	if d == Forever {
		return foreverText
	}
	d = d.Truncate(time.Millisecond)
	for _, unit := range durationUnits {
		if d != 0 && d%unit.size == 0 {
			return strconv.FormatInt(int64(d/unit.size), 10) + unit.suffix
		}
	}
	return "0s"
}
