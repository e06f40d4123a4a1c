package main

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/invopop/jsonschema"
	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/test/anyvalue"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode(data []byte) any { return must(validator.UnmarshalJSON(bytes.NewReader(data))) }

func compile(t *testing.T, schema *jsonschema.Schema) *validator.Schema {
	t.Helper()
	compiler := validator.NewCompiler()
	if err := compiler.AddResource("schema.json", decode(must(json.Marshal(schema)))); err != nil {
		t.Fatal(err)
	}
	return must(compiler.Compile("schema.json"))
}

// With further fields forbidden, a field that the schema lacks fails too.
func TestEveryValueOfTheTypesIsValid(t *testing.T) {
	closed := newReflector()
	closed.AllowAdditionalProperties = false
	reports, snapshots := compile(t, reportSchema(closed)), compile(t, snapshotSchema(closed))
	for seed := range uint64(40) {
		filler := anyvalue.Filler{Rand: rand.New(rand.NewPCG(seed, 0)), Words: []string{"warn", "info"}}
		var report probe.Report
		filler.Fill(&report)
		report.Schema, report.Ignored = probe.Schema, nil
		report.Ignore([]probe.Ignore{{Rule: "warn"}})
		if err := reports.Validate(decode(must(json.Marshal(report)))); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		var node facts.Node
		filler.Fill(&node)
		if err := snapshots.Validate(decode(must(source.EncodeSnapshot(&node)))); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}
