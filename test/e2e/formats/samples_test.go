package formats_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"testing"
)

// sample names a report that the first release's binary wrote, on test machines, stand-in GPUs or
// the simulated device. Samples are never rewritten.
func sample(command string) string { return filepath.Join("testdata", "schema-1", command+".json") }

func TestFirstReportsStillOpenWhole(t *testing.T) {
	t.Parallel()
	for command := range producers {
		first := read(t, sample(command))
		if err := validate(t, "report", first); err != nil {
			t.Errorf("%s: %v", command, err)
		}
		var before, after any
		must(t, json.Unmarshal([]byte(first), &before))
		must(t, json.Unmarshal([]byte(run(t, nil, "report", "--json", sample(command)).Stdout), &after))
		for _, place := range lost(command, before, after) {
			t.Errorf("%s is lost or changed", place)
		}
	}
}

// lost returns the places in before that after does not keep. It may have more fields.
func lost(place string, before, after any) (places []string) {
	switch before := before.(type) {
	case map[string]any:
		object, _ := after.(map[string]any)
		for name, value := range before {
			if kept, present := object[name]; present {
				places = append(places, lost(place+"."+name, value, kept)...)
			} else {
				places = append(places, place+"."+name)
			}
		}
	case []any:
		list, isList := after.([]any)
		if !isList || len(list) != len(before) {
			return []string{place}
		}
		for i := range before {
			places = append(places, lost(fmt.Sprintf("%s[%d]", place, i), before[i], list[i])...)
		}
	default:
		if before != after {
			return []string{place}
		}
	}
	return places
}
