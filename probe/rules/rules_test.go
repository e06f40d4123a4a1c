package rules

import (
	"regexp"
	"testing"
)

func TestEveryRuleIsNamedOnceAndDocumented(t *testing.T) {
	name := regexp.MustCompile(`^[a-z]+\.[a-z0-9]+(-[a-z0-9]+)*$`)
	seen := map[string]bool{}
	for _, rule := range All() {
		if !name.MatchString(rule.Name) || seen[rule.Name] {
			t.Errorf("%q is not a unique area.what", rule.Name)
		}
		seen[rule.Name] = true
		if rule.Title == "" || rule.Checks == "" || rule.Why == "" || rule.Fix == "" {
			t.Errorf("%s lacks part of its text", rule.Name)
		}
		if found, ok := Find(rule.Name); !ok || found != rule {
			t.Errorf("Find(%q) = %v, %v", rule.Name, found, ok)
		}
	}
	if len(seen) == 0 {
		t.Fatal("the catalogue is empty")
	}
}
