package render_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/net/html"

	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/probe"
	"fabricprobe/test/anyvalue"
	"fabricprobe/test/harness"
)

func write(t *testing.T, report *probe.Report, format string) string {
	t.Helper()
	report.Settle()
	var out strings.Builder
	if err := render.Write(&out, report, format, false); err != nil {
		t.Fatalf("%s: %v", format, err)
	}
	return out.String()
}

func sample(t *testing.T, command string) *probe.Report {
	t.Helper()
	file, err := os.Open(filepath.Join(harness.Root(t), "test/e2e/formats/testdata/schema-1", command+".json"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	report, err := probe.ReadReport(file)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// oddWords would act on a terminal, a page or a label if they were not kept as text. The rest make printers take their branches.
var oddWords = []string{
	"</td></style></title><script>odd()</script>", `" onload="odd()`, "\x1b[2J\u202e\r\n\x9b", "a\"} 1\n\\", "\xff", "\ufffd", "",
	"ok", "slow", "fail", "warn", "gpu", "nic", "host", "both", "0-3,9", "0-8191", "root-port", "redirect",
}

// anyReport is what `report` may be given: any value in any field.
func anyReport(seed uint64) *probe.Report {
	var report probe.Report
	random := rand.New(rand.NewPCG(seed, 0))
	anyvalue.Filler{Rand: random, Words: oddWords}.Fill(&report)
	if commands := []string{"pair", "pair", "node", "topo", "fleet", "gpu"}; seed%7 != 0 {
		report.Command = commands[random.IntN(len(commands))]
	}
	if report.Command == "pair" {
		report.Fleet = nil
	}
	return &report
}

func TestAnyReportPrintsHarmlesslyInEveryFormat(t *testing.T) {
	checks := map[string]func(*testing.T, string){"html": checkPage, "prometheus": checkSeries, "line": checkLine, "json": checkJSON}
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			report := anyReport(seed)
			for _, format := range render.Formats() {
				out := write(t, report, format)
				if i := strings.IndexFunc(out, func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }); i >= 0 {
					t.Errorf("%s holds %.8q", format, out[i:])
				}
				if check := checks[format]; check != nil {
					check(t, out)
				}
			}
		})
	}
}

func TestPromtoolPassesEveryMetric(t *testing.T) {
	t.Parallel()
	// The reports go through one promtool, with a label that keeps them apart.
	var all strings.Builder
	described := map[string]bool{}
	for seed := range uint64(15) {
		for line := range strings.Lines(write(t, anyReport(seed), "prometheus")) {
			if !described[line] {
				all.WriteString(strings.Replace(line, "{", fmt.Sprintf(`{seed="%d",`, seed), 1))
			}
			described[line] = strings.HasPrefix(line, "#")
		}
	}
	if result := (harness.Command{Path: "promtool", Args: []string{"check", "metrics"}, Stdin: all.String()}).Run(t); result.Status != 0 {
		t.Error(result)
	}
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "formats.md"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range described {
		name, isType := strings.CutPrefix(line, "# TYPE fabricprobe_")
		if isType && !strings.Contains(string(manual), "`"+strings.Fields(name)[0]+"`") {
			t.Errorf("docs/formats.md lacks %s", name)
		}
	}
}

func checkJSON(t *testing.T, out string) {
	t.Helper()
	equal(t, "valid JSON", json.Valid([]byte(out)), true)
}

func checkLine(t *testing.T, out string) {
	t.Helper()
	if strings.Count(out, "\n") != 1 || len([]rune(out)) > 201 {
		t.Errorf("not one line of 200 columns: %q", out)
	}
}

func checkSeries(t *testing.T, out string) {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(out))
	if err != nil {
		t.Fatal(err)
	}
	for name, family := range families {
		seen := map[model.Fingerprint]bool{}
		for _, metric := range family.GetMetric() {
			labels := model.LabelSet{}
			for _, label := range metric.GetLabel() {
				if label.GetValue() != "" { // Prometheus takes an empty label for none.
					labels[model.LabelName(label.GetName())] = model.LabelValue(label.GetValue())
				}
			}
			if seen[labels.Fingerprint()] {
				t.Errorf("%s%v comes twice", name, labels)
			}
			seen[labels.Fingerprint()] = true
		}
	}
}

// checkPage allows only the elements and attributes that neither run nor fetch anything.
func checkPage(t *testing.T, out string) {
	t.Helper()
	elements := strings.Fields(`html head meta title style body header main nav section h1 h2 h3 p a b i bdi span div code pre ul li
		details summary table thead tbody tr th td figure figcaption svg g rect line polyline circle text`)
	attributes := strings.Fields(`lang charset http-equiv content name id class title href open role aria-label aria-hidden
		viewBox preserveAspectRatio x y dy x1 x2 y1 y2 cx cy r width height points text-anchor`)
	var ids, targets []string
	for node := range parsePage(t, out).Descendants() {
		if node.Type == html.ElementNode && !slices.Contains(elements, node.Data) {
			t.Errorf("the page has a <%s>", node.Data)
		}
		for _, a := range node.Attr {
			switch {
			case !slices.Contains(attributes, a.Key),
				a.Key != "title" && (strings.Contains(a.Val, "NaN") || strings.Contains(a.Val, "Inf")):
				t.Errorf("<%s> has %s=%q", node.Data, a.Key, a.Val)
			case a.Key == "id":
				ids = append(ids, "#"+a.Val)
			case a.Key == "href":
				targets = append(targets, a.Val)
			}
		}
	}
	for _, target := range targets {
		if !slices.Contains(ids, target) {
			t.Errorf("the link to %q leads nowhere on the page", target)
		}
	}
	for _, trouble := range []string{"url(", "@import", "ZgotmplZ"} {
		if strings.Contains(out, trouble) {
			t.Errorf("the page holds %s", trouble)
		}
	}
}

func parsePage(t *testing.T, page string) *html.Node {
	t.Helper()
	root, err := html.Parse(strings.NewReader(page))
	if err != nil {
		t.Fatal(err)
	}
	return root
}
