//go:build release

package release_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

// TestTheGoRecipe follows docs/go.md word for word, but for the checkout's place.
func TestTheGoRecipe(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs/go.md"))
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```.*?```sh\n(.*?)```").FindSubmatch(page)
	if err != nil || blocks == nil {
		t.Fatalf("the page has no program followed by commands: %v", err)
	}
	dir := t.TempDir()
	commands := strings.ReplaceAll(string(blocks[2]), "../fabricprobe", `"$1"`)
	shell(t, dir, `printf %s "$2" >main.go`+"\n"+commands, harness.Root(t), string(blocks[1]))
	program := filepath.Join(dir, "nodecheck")
	wantPhrases(t, shell(t, dir, `"$1" "$2"`, program, machine.ACSReport().Write(t)), "pcie.acs-redirect")
	// This machine is read by workers, which are that program started again.
	wantPhrases(t, shell(t, dir, `"$1"`, program), "verdict: ")
}
