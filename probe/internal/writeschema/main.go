// Writeschema writes the JSON Schemas of reports and snapshots from their Go types and comments.
package main

//go:generate go run . ../../..

import (
	"encoding"
	"encoding/json"
	"errors"
	"log"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/invopop/jsonschema"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/source"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: writeschema PROJECT-FOLDER")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(project string) error {
	if err := os.Chdir(project); err != nil {
		return err
	}
	reflector := newReflector()
	for _, folder := range []string{"probe", "pcie", "affinity", "cuda"} {
		if err := reflector.AddGoComments("fabricprobe", folder); err != nil {
			return err
		}
	}
	return errors.Join(write("docs/report.schema.json", reportSchema(reflector)),
		write("docs/snapshot.schema.json", snapshotSchema(reflector)))
}

func write(name string, schema *jsonschema.Schema) error {
	schema.Comments = "Generated from the Go types by `go generate ./probe/...`. Later releases may add fields."
	data, err := json.MarshalIndent(schema, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(name, append(data, '\n'))
}

func reportSchema(reflector *jsonschema.Reflector) *jsonschema.Schema {
	schema := describe(reflector, reflect.TypeFor[probe.Report]())
	schema.Title, schema.Description = "fabricprobe report", "What any command prints with --json."
	schema.Properties.Value("schema").Const = probe.Schema
	return schema
}

func snapshotSchema(reflector *jsonschema.Reflector) *jsonschema.Schema {
	const marker = "fabricprobe_snapshot"
	schema := describe(reflector, reflect.TypeFor[facts.Node]())
	schema.Title, schema.Description = "fabricprobe snapshot", "What `fabricprobe node --save` writes: the facts of one machine."
	schema.Properties.Set(marker, &jsonschema.Schema{Type: "integer", Const: source.SnapshotVersion})
	schema.Required = append(schema.Required, marker)
	return schema
}

func newReflector() *jsonschema.Reflector {
	return &jsonschema.Reflector{Anonymous: true, ExpandedStruct: true, AllowAdditionalProperties: true,
		Namer: typeName, Mapper: specialType}
}

// typeName keeps the types of different packages apart.
func typeName(t reflect.Type) string {
	if t.Name() == "" || t.PkgPath() == "" || t.PkgPath() == reflect.TypeFor[probe.Report]().PkgPath() {
		return t.Name()
	}
	return path.Base(t.PkgPath()) + "." + t.Name()
}

// specialType closes only the lists of verdicts and severities. Other lists of words may grow.
func specialType(t reflect.Type) *jsonschema.Schema {
	switch {
	case t == reflect.TypeFor[probe.Verdict]():
		return &jsonschema.Schema{Type: "string",
			Enum: []any{probe.VerdictFail, probe.VerdictWarn, probe.VerdictIncomplete, probe.VerdictPass}}
	case t == reflect.TypeFor[probe.Severity]():
		return &jsonschema.Schema{Type: "string", Enum: []any{probe.Fail, probe.Warn, probe.Info}}
	case t != reflect.TypeFor[time.Time]() && t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return &jsonschema.Schema{Type: "string"}
	}
	return nil
}

func describe(reflector *jsonschema.Reflector, root reflect.Type) *jsonschema.Schema {
	schema := reflector.ReflectFromType(root)
	mender{definitions: schema.Definitions, done: map[reflect.Type]bool{}}.fields(schema, root, true)
	return schema
}

// mender adds what the reflector does not know of encoding/json: that nil is written as null, and
// that the fields of an embedded pointer may all be absent.
type mender struct {
	definitions jsonschema.Definitions
	done        map[reflect.Type]bool
}

func (m mender) fields(object *jsonschema.Schema, t reflect.Type, present bool) {
	// Report.Settle leaves no list of these nil.
	settled := t == reflect.TypeFor[probe.Report]() || t == reflect.TypeFor[probe.Finding]()
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" {
			m.fields(object, element(field.Type), present && field.Type.Kind() != reflect.Pointer)
			continue
		}
		property, listed := object.Properties.Get(name)
		if !listed {
			continue
		}
		omitted := strings.Contains(options, "omit")
		if omitted || !present {
			object.Required = slices.DeleteFunc(object.Required, func(required string) bool { return required == name })
		}
		property.Description = strings.ReplaceAll(property.Description, "\n", " ")
		if !omitted && !settled && slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Map}, field.Type.Kind()) {
			nullable := &jsonschema.Schema{Description: property.Description, AnyOf: []*jsonschema.Schema{property, {Type: "null"}}}
			property.Description = ""
			object.Properties.Set(name, nullable)
		}
		if inner := element(field.Type); inner.Kind() == reflect.Struct && m.definitions[typeName(inner)] != nil && !m.done[inner] {
			m.done[inner] = true
			m.fields(m.definitions[typeName(inner)], inner, true)
		}
	}
}

// element returns what is inside any pointers, lists and maps.
func element(t reflect.Type) reflect.Type {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()) {
		t = t.Elem()
	}
	return t
}
