package logs

import "encoding/binary"

// shortestKeyword lets the search look at only every fourth group of four bytes.
const shortestKeyword = 7

// keywords finds any of many words in one pass, at several bytes a nanosecond.
type keywords struct {
	words []string
	// slots holds, for the hash of four bytes, an index into buckets. Most are 0, for none.
	slots   [1 << 15]uint16
	buckets [][]candidate
}

// candidate is a word, and the offset in it of the four bytes.
type candidate struct{ word, offset int }

func hash(four []byte) uint32 { return binary.LittleEndian.Uint32(four) * 2654435761 >> 17 }

func newKeywords(words []string) *keywords {
	k := &keywords{words: words, buckets: [][]candidate{nil}}
	for i, word := range words {
		for offset := range shortestKeyword - 3 {
			slot := &k.slots[hash([]byte(word[offset:]))]
			if *slot == 0 {
				*slot, k.buckets = uint16(len(k.buckets)), append(k.buckets, nil)
			}
			k.buckets[*slot] = append(k.buckets[*slot], candidate{i, offset})
		}
	}
	return k
}

// hit is a word's index, and where it starts.
type hit struct{ word, at int }

// find appends each occurrence, about in order. It stops early after the word last, where that is not -1.
func (k *keywords) find(hits []hit, text []byte, last int) []hit {
	for i := 0; i+4 <= len(text); i += 4 {
		slot := k.slots[hash(text[i:i+4])]
		if slot == 0 {
			continue
		}
		for _, c := range k.buckets[slot] {
			word, at := k.words[c.word], i-c.offset
			if at < 0 || at+len(word) > len(text) || string(text[at:at+len(word)]) != word {
				continue
			}
			if hits = append(hits, hit{c.word, at}); c.word == last {
				return hits
			}
		}
	}
	return hits
}
