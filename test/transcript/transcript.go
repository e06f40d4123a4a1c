// Package transcript holds today's message types against the recorded messages of a released protocol version.
package transcript

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"testing"
)

// Op makes the values that an operation's request and reply are read into.
type Op struct {
	Name           string
	Request, Reply func() any
}

// NewOp describes the operation of that name.
func NewOp[Request, Reply any](name string) Op {
	return Op{name, func() any { return new(Request) }, func() any { return new(Reply) }}
}

// Replay reads a file in which each line is a message, and each answer follows its request. Every body must be within
// its type's limits, and come out again with all that it held. It returns the lines.
func Replay(t *testing.T, path string, ops ...Op) (lines [][]byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]Op{}
	for _, op := range ops {
		byName[op.Name] = op
	}
	var op Op
	for line := range bytes.Lines(data) {
		var message struct {
			Op   string
			Body json.RawMessage
		}
		if err := json.Unmarshal(line, &message); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
		into := op.Reply
		if message.Op != "" {
			if op = byName[message.Op]; op.Name == "" {
				t.Fatalf("the operation %s is gone", message.Op)
			}
			into = op.Request
		}
		if lines = append(lines, line); message.Body != nil {
			Survives(t, message.Body, into())
		}
	}
	return lines
}

// Survives checks that a recorded object, with a field from a later release added, can be read into a value and written again.
func Survives(t *testing.T, recorded []byte, into any) {
	t.Helper()
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(recorded, &fields); err != nil {
		t.Fatalf("%s is no object, so it cannot gain a field: %v", recorded, err)
	}
	fields["from_a_later_release"] = json.RawMessage(`{"a":[1]}`)
	err := json.Unmarshal(encode(t, fields), into)
	if limited, ok := into.(interface{ Validate() error }); ok && err == nil {
		err = limited.Validate()
	}
	if err != nil {
		t.Fatalf("%s is refused: %v", recorded, err)
	}
	for _, loss := range lost("", decode(t, recorded), decode(t, encode(t, into))) {
		t.Errorf("%T: %s", into, loss)
	}
}

func encode(t *testing.T, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decode(t *testing.T, data []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatal(err)
	}
	return value
}

// lost lists the values of old that differ in now, which may have more fields.
func lost(path string, old, now any) (losses []string) {
	switch old := old.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range old {
			losses = append(losses, lost(path+"."+name, value, fields[name])...)
		}
	case []any:
		items, _ := now.([]any)
		if len(items) != len(old) {
			return []string{fmt.Sprintf("%s had %d items and has %d", path, len(old), len(items))}
		}
		for i, item := range old {
			losses = append(losses, lost(path+"[]", item, items[i])...)
		}
	default:
		if old != now {
			return []string{fmt.Sprintf("%s was %v and is %v", path, old, now)}
		}
	}
	return losses
}
