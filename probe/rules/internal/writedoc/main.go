// Writedoc writes the rule catalogue as a Markdown page.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe/rules"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: writedoc FILE")
	}
	if err := atomicfile.Write(os.Args[1], []byte(page(rules.All()))); err != nil {
		log.Fatal(err)
	}
}

func page(all []rules.Rule) string {
	var b strings.Builder
	b.WriteString("<!-- Generated from probe/internal/check by `go generate ./probe/rules`. -->\n\n# Rules\n\n")
	b.WriteString("`fabricprobe explain RULE` prints the same text.\n\n| Rule | Fires when |\n|---|---|\n")
	for _, rule := range all {
		fmt.Fprintf(&b, "| [`%s`](#%s) | %s |\n", rule.Name, strings.ReplaceAll(rule.Name, ".", ""), rule.Title)
	}
	for _, rule := range all {
		fmt.Fprintf(&b, "\n## %s\n\n%s\n\n**Why it matters.** %s\n\n**Fix.** %s\n", rule.Name, rule.Checks, rule.Why, rule.Fix)
	}
	return b.String()
}
