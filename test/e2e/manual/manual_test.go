// Package manual_test holds the manual against the product.
package manual_test

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/rules"
	"fabricprobe/test/harness"
)

func readPage(t *testing.T, name string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// pages returns the text of every page, by its path in the project.
func pages(t *testing.T) map[string]string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(harness.Root(t)), "docs/*.md")
	if err != nil || len(names) == 0 {
		t.Fatalf("there is no manual: %v", err)
	}
	all := map[string]string{}
	for _, name := range append(names, "README.md") {
		all[name] = readPage(t, name)
	}
	return all
}

func found(pattern, text string) (matches []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		matches = append(matches, match[1])
	}
	return matches
}

func anchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range found(`(?m)^#+ (.*)$`, page) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages(t)
	for name, page := range all {
		if name != "README.md" && !strings.Contains(all["README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		for _, link := range found(`\]\(([^):]+)\)`, page) {
			file, anchor, _ := strings.Cut(link, "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := os.Stat(filepath.Join(harness.Root(t), target)); err != nil || anchor != "" &&
				!slices.Contains(anchors(all[target]), anchor) {
				t.Errorf("%s links to %s, which is not there", name, link)
			}
		}
	}
}

func TestRulesThatAreNamedExist(t *testing.T) {
	var areas []string
	for _, rule := range rules.All() {
		areas = append(areas, rule.Area())
	}
	// JSON fields, a file and the protocol's operations are spelt as rules are.
	others, all := []string{"node.gpus", "traffic.ports", "gpu.c"}, pages(t)
	delete(all, "docs/protocol.md")
	for name, page := range all {
		for _, named := range found("`((?:"+strings.Join(areas, "|")+`)\.[a-z0-9-]+)`+"`", page) {
			if _, ok := rules.Find(named); !ok && !slices.Contains(others, named) {
				t.Errorf("%s names %s, which is no rule", name, named)
			}
		}
	}
}

func TestEveryFlagIsInTheManual(t *testing.T) {
	all := pages(t)
	for _, command := range harness.ListedCommands(harness.Run(t, "--help").Stdout) {
		page := all["docs/"+strings.NewReplacer("serve", "pair", "monitor", "kubernetes").Replace(command)+".md"] + all["docs/formats.md"]
		for _, flag := range found(`(?m)^  (-\w, --[\w-]+|    --[\w-]+)`, harness.Run(t, command, "--help").Stdout) {
			short, long, _ := strings.Cut(flag, " --")
			if short = strings.Trim(short, ", "); !strings.Contains(page, "--"+long) &&
				(short == "" || !strings.Contains(page, "`"+short)) {
				t.Errorf("the page of %s lacks --%s", command, long)
			}
		}
	}
}

func TestTheReadmesExample(t *testing.T) {
	command, shown, _ := strings.Cut(found("(?s)```console\n\\$ fabricprobe (.*?)```", readPage(t, "README.md"))[0], "\n")
	printed := harness.Command{Args: strings.Fields(command), Dir: harness.Root(t)}.Run(t).Stdout
	if missing := firstMissing(shown, printed, false); missing != "" {
		t.Errorf("the README shows\n%s\nand it prints\n%s", missing, printed)
	}
}

var (
	figures = regexp.MustCompile(`\b\d[\d.,-]*( [GMk]?(b/s|pps))?|[█·]+`)
	spaces  = regexp.MustCompile(`\s+`)
)

// firstMissing returns the first passage of shown that printed lacks, in order. Lines of "..." part the passages.
// Where the output is timed, any figure matches any other.
func firstMissing(shown, printed string, timed bool) string {
	plain := func(text string) string {
		if timed {
			return spaces.ReplaceAllString(figures.ReplaceAllString(text, "N"), " ")
		}
		return text
	}
	rest := plain(printed)
	for _, passage := range regexp.MustCompile(`(?m)^ *\.\.\.$`).Split(shown, -1) {
		var found bool
		if _, rest, found = strings.Cut(rest, plain(strings.Trim(passage, "\n"))); !found {
			return passage
		}
	}
	return ""
}
