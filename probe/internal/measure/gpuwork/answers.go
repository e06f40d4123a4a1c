package gpuwork

import (
	"math"
	"math/rand/v2"
	"sync"
)

// Every block has this many threads, and they do this many rounds.
const (
	blockThreads = 256
	rounds       = 4096
	warpThreads  = 32
)

// problem is a kernel's input, and what each thread of a block adds to its word of the output in one launch.
type problem struct{ input, answers []uint32 }

var scalarProblem = sync.OnceValue(func() (p problem) {
	random := rand.NewPCG(3, 4)
	for range blockThreads {
		x := uint32(random.Uint64())
		p.input = append(p.input, x)
		for range rounds {
			x = x*1664525 + 1013904223
			// This is exact in a float64, and so is rounded once, as the GPU's fused multiply-add is.
			f := float64(math.Float32frombits(x>>9 | 0x3f800000))
			x ^= math.Float32bits(float32(f*f+f)) * 0x9e3779b1 >> 23
		}
		p.answers = append(p.answers, x)
	}
	return p
})

// tensorProblem lays the matrices out as the PTX manual's "Matrix Fragments for mma.m16n8k16" does.
var tensorProblem = sync.OnceValue(func() (p problem) {
	random := rand.New(rand.NewPCG(5, 6))
	for range blockThreads / warpThreads {
		// b is held by column. No sum reaches 2^24.
		var a [16][16]int
		var b [8][16]int
		for i := range 16 * 16 {
			a[i/16][i%16], b[i/32][i%16] = random.IntN(15)-7, random.IntN(15)-7
		}
		for lane := range warpThreads {
			row, k := lane/4, lane%4*2
			p.input = append(p.input, halves(a[row][k:]), halves(a[row+8][k:]), halves(a[row][k+8:]), halves(a[row+8][k+8:]),
				halves(b[row][k:]), halves(b[row][k+8:]))
			sum := 0
			for i := range 8 {
				product := 0
				for j := range 16 {
					product += a[row+i%4/2*8][j] * b[k+i%2][j]
				}
				sum += (rounds*product + i/4) * (2*i + 1)
			}
			p.answers = append(p.answers, uint32(sum))
		}
	}
	return p
})

// halves packs the first two of some small whole numbers as 16-bit floats.
func halves(numbers []int) (word uint32) {
	for i, n := range numbers[:2] {
		if bits := math.Float32bits(float32(n)); n != 0 {
			word |= (bits>>31<<15 | (bits>>23&0xff-127+15)<<10 | bits>>13&0x3ff) << (16 * i)
		}
	}
	return word
}
