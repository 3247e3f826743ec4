package manifest

import (
	"cmp"
	"slices"
	"strings"
)

const (
	maxSuggestions = 3
	// maxCompared is longer than any name, and bounds the cost of a comparison.
	maxCompared = 256
)

// Suggest is "; did you mean a or b?" with the known names that are nearest to a mistyped one, or "".
func Suggest(typed string, known []string) string {
	distances := map[string]int{}
	var near []string
	typed = strings.ToLower(typed[:min(len(typed), maxCompared)])
	for _, name := range slices.Compact(slices.Sorted(slices.Values(known))) {
		lower := strings.ToLower(name)
		distance := editDistance(typed, lower)
		if distance <= max(2, len(typed)/4) || min(len(typed), len(lower)) > 2 && (strings.Contains(lower, typed) || strings.Contains(typed, lower)) {
			distances[name], near = distance, append(near, name)
		}
	}
	if len(near) == 0 {
		return ""
	}
	slices.SortStableFunc(near, func(a, b string) int { return cmp.Compare(distances[a], distances[b]) })
	return "; did you mean " + strings.Join(near[:min(len(near), maxSuggestions)], " or ") + "?"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
