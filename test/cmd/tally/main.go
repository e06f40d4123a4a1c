// Tally prints the output of "go test -json" briefly, and fails if a test failed or was skipped unexpectedly.
//
// Its arguments are files of expected skips. Each line holds words of a skip's reason, " | ",
// and a shell command that succeeds on a machine where that skip is expected.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
)

func main() {
	log.SetFlags(0)
	verbose := flag.Bool("v", false, "print all output as it comes")
	flag.Parse()
	t := tally{out: os.Stdout, verbose: *verbose}
	for _, path := range flag.Args() {
		text, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		reasons, err := expectedHere(string(text))
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		t.expected = append(t.expected, reasons...)
	}
	if err := t.read(os.Stdin); err != nil {
		log.Fatal(err)
	}
}

// expectedHere returns the reasons in a file of skips whose conditions hold on this machine.
func expectedHere(text string) ([]string, error) {
	var reasons []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		reason, condition, ok := strings.Cut(line, " | ")
		if !ok {
			return nil, fmt.Errorf("%q is not REASON | CONDITION", line)
		}
		if exec.Command("sh", "-c", condition).Run() == nil {
			reasons = append(reasons, strings.TrimSpace(reason))
		}
	}
	return reasons, nil
}
