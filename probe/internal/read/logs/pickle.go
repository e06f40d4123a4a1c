package logs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// MaxDump bounds a pickle, and maxValues what it may hold.
const (
	MaxDump   = 128 << 20
	maxValues = 2 << 20
)

// value is a number, a string, or the items of a list, tuple or dictionary. A dictionary's are keys and values in turn.
// Nothing walks a value by recursion, so depth and cycles do no harm.
type value struct {
	number int64
	text   string
	items  *[]value
}

func (v value) list() []value {
	if v.items == nil {
		return nil
	}
	return *v.items
}

func (v value) pairs(yield func(string, value) bool) {
	for pair := range slices.Chunk(v.list(), 2) {
		if len(pair) < 2 || !yield(pair[0].text, pair[1]) {
			return
		}
	}
}

func (v value) get(key string) value {
	for name, item := range v.pairs {
		if name == key {
			return item
		}
	}
	return value{}
}

var errCut = errors.New("the pickle is cut short")

// unpickler runs the opcodes that build plain data. Any that would import or call something is refused.
type unpickler struct {
	data  string
	stack []value
	marks []int
	memo  map[uint64]value
	err   error
}

func unpickle(data string) (value, error) {
	u := &unpickler{data: data, memo: map[uint64]value{}}
	for steps := 0; u.err == nil; steps++ {
		switch op := byte(u.unsigned(1)); {
		case steps > maxValues:
			return value{}, fmt.Errorf("the pickle has more than the limit of %d values", maxValues)
		case u.err != nil:
		case op == '.':
			return u.pop(1)[0], u.err
		case !u.scalar(op) && !u.container(op) && !u.bookkeeping(op):
			u.err = fmt.Errorf("the pickle holds more than plain data (opcode %#02x), and nothing in it is run", op)
		}
	}
	return value{}, u.err
}

func (u *unpickler) take(n uint64) string {
	if n > uint64(len(u.data)) {
		u.err, n = errCut, 0
	}
	taken := u.data[:n]
	u.data = u.data[n:]
	return taken
}

func (u *unpickler) unsigned(bytes uint64) (n uint64) {
	for i, b := range []byte(u.take(bytes)) {
		n |= uint64(b) << (8 * min(i, 8))
	}
	return n
}

func (u *unpickler) signed(bytes uint64) int64 {
	unused := 64 - 8*min(max(bytes, 1), 8)
	return int64(u.unsigned(bytes)<<unused) >> unused
}

func (u *unpickler) push(v value) { u.stack = append(u.stack, v) }

func (u *unpickler) pop(n int) []value {
	if n < 0 || n > len(u.stack) {
		u.err = cmp.Or(u.err, errors.New("the pickle is damaged"))
		return make([]value, max(n, 0))
	}
	taken := slices.Clone(u.stack[len(u.stack)-n:])
	u.stack = u.stack[:len(u.stack)-n]
	return taken
}

func (u *unpickler) popToMark() []value {
	if len(u.marks) == 0 {
		return u.pop(-1)
	}
	mark := u.marks[len(u.marks)-1]
	u.marks = u.marks[:len(u.marks)-1]
	return u.pop(len(u.stack) - mark)
}

func (u *unpickler) scalar(op byte) bool {
	switch op {
	case 'N', 0x89: // None, False
		u.push(value{})
	case 0x88: // True
		u.push(value{number: 1})
	case 'K':
		u.push(value{number: int64(u.unsigned(1))})
	case 'M':
		u.push(value{number: int64(u.unsigned(2))})
	case 'J':
		u.push(value{number: u.signed(4)})
	case 0x8a:
		u.push(value{number: u.signed(u.unsigned(1))})
	case 'G': // a float, of which no field that is read has one
		u.take(8)
		u.push(value{})
	case 'X', 'T', 'B':
		u.push(value{text: u.take(u.unsigned(4))})
	case 0x8c, 'U', 'C':
		u.push(value{text: u.take(u.unsigned(1))})
	default:
		return false
	}
	return true
}

func (u *unpickler) container(op byte) bool {
	extend := func(items []value) {
		top := u.pop(1)[0]
		if top.items != nil {
			*top.items = append(*top.items, items...)
		}
		u.push(top)
	}
	switch op {
	case '}', ']', ')':
		u.push(value{items: new([]value)})
	case 't', 'l', 'd':
		u.push(value{items: new(u.popToMark())})
	case 0x85, 0x86, 0x87: // tuples of one to three
		u.push(value{items: new(u.pop(int(op - 0x84)))})
	case 'a':
		extend(u.pop(1))
	case 's':
		extend(u.pop(2))
	case 'e', 'u':
		extend(u.popToMark())
	default:
		return false
	}
	return true
}

func (u *unpickler) bookkeeping(op byte) bool {
	remember := func(key uint64) {
		u.memo[key] = u.pop(1)[0]
		u.push(u.memo[key])
	}
	switch op {
	case 0x80: // the protocol
		u.take(1)
	case 0x95: // a frame
		u.take(8)
	case '(':
		u.marks = append(u.marks, len(u.stack))
	case 'q':
		remember(u.unsigned(1))
	case 'r':
		remember(u.unsigned(4))
	case 0x94:
		remember(uint64(len(u.memo)))
	case 'h':
		u.push(u.memo[u.unsigned(1)])
	case 'j':
		u.push(u.memo[u.unsigned(4)])
	default:
		return false
	}
	return true
}
