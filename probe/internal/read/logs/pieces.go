package logs

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"sync"
)

// usualPiece is large enough to be worth passing to another core, and small enough to stay in its cache.
const usualPiece = 128 << 10

// piece is some lines of a text, with the keywords in them. One core makes pieces while another parses them.
type piece struct {
	text  []byte
	parts []part
	// hits are those of all parts, in order.
	hits []hit
}

// part is a line. Or, since a progress bar ends in a carriage return and the next record follows it, what lies between two of those.
type part struct {
	start, end, hits int32
	endsLine         bool
}

var (
	buffers     = sync.Pool{New: func() any { return new([pieceBytes]byte) }}
	sparePieces = sync.Pool{New: func() any { return new(piece) }}
)

// cut sends all of a text as pieces. A line of over MaxLine is bufio.ErrTooLong.
func cut(text io.Reader, pieces chan<- *piece) error {
	lines := bufio.NewScanner(text)
	buffer, _ := buffers.Get().(*[pieceBytes]byte)
	defer buffers.Put(buffer)
	lines.Buffer(buffer[:], pieceBytes)
	lines.Split(wholeLines)
	unbroken := 0
	for lines.Scan() {
		some := lines.Bytes()
		if unbroken += len(some); isBreak(some[len(some)-1]) {
			unbroken = 0
		} else if unbroken > MaxLine {
			return bufio.ErrTooLong
		}
		p, _ := sparePieces.Get().(*piece)
		p.fill(plain(some))
		pieces <- p
	}
	return lines.Err()
}

func (p *piece) fill(text []byte) {
	p.text, p.parts, p.hits = append(p.text[:0], text...), p.parts[:0], p.hits[:0]
	returns := bytes.IndexByte(text, '\r') >= 0
	for start := 0; start < len(text); {
		line := text[start:]
		if end := bytes.IndexByte(line, '\n'); end >= 0 {
			line = line[:end]
		}
		next := start + len(line) + 1
		if returns {
			line = bytes.TrimRight(line, "\r")
			for at := bytes.IndexByte(line, '\r'); at >= 0; at = bytes.IndexByte(line, '\r') {
				p.add(start, line[:at], false)
				start, line = start+at+1, line[at+1:]
			}
		}
		p.add(start, line, true)
		start = next
	}
}

func (p *piece) add(start int, text []byte, endsLine bool) {
	_, words := index()
	last, before := -1, len(p.hits)
	if len(text) < longLine {
		last = 0
	}
	p.hits = words.find(p.hits, text, last)
	p.parts = append(p.parts, part{int32(start), int32(start + len(text)), int32(len(p.hits) - before), endsLine})
}

func isBreak(c byte) bool { return c == '\n' || c == '\r' }

// wholeLines splits off as many lines as there are, or a full buffer's part of one.
func wholeLines(data []byte, atEnd bool) (advance int, lines []byte, _ error) {
	if len(data) < usualPiece && !atEnd {
		return 0, nil, nil
	}
	end := bytes.LastIndexByte(data, '\n') + 1
	if end == 0 && len(data) == pieceBytes {
		end = cmp.Or(bytes.LastIndexByte(data, '\r')+1, len(data))
	}
	if atEnd {
		end = len(data)
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

// plain takes out colours and other terminal codes, in place.
func plain(text []byte) []byte {
	const escape = 0x1b
	kept := text[:0]
	for {
		at := bytes.IndexByte(text, escape)
		if at < 0 && len(kept) == 0 {
			return text
		} else if at < 0 {
			return append(kept, text...)
		}
		end := at + 1
		if end < len(text) && text[end] == '[' {
			end = len(text) - len(bytes.TrimLeft(text[end+1:], "0123456789;:?<=> "))
			if end < len(text) && !isBreak(text[end]) {
				end++
			}
		}
		kept, text = append(kept, text[:at]...), text[end:]
	}
}
