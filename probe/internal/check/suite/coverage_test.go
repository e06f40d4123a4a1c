package suite_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/rules"
)

// checktest.Main fails an area's tests unless each of its rules fires in one case and stays silent in another.
// This sees to it that no rule is outside its reach.
func TestEveryRuleMustFireAndStaySilent(t *testing.T) {
	for _, rule := range rules.All() {
		tests, err := filepath.Glob(filepath.Join("..", rule.Area(), "*_test.go"))
		held := slices.ContainsFunc(tests, func(name string) bool {
			text, _ := os.ReadFile(name)
			return strings.Contains(string(text), `checktest.Main(m, "`+rule.Area()+`")`)
		})
		if err != nil || !held {
			t.Errorf("%s is not held to its cases: check/%s has no TestMain that calls checktest.Main (%v)", rule.Name, rule.Area(), err)
		}
	}
}
