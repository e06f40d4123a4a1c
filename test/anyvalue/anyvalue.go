// Package anyvalue fills a type with seeded random content, so that a test covers fields that are added later.
package anyvalue

import (
	"math/rand/v2"
	"reflect"
)

// Filler draws strings from Words, and numbers from a few small and extreme ones. So values often repeat.
type Filler struct {
	Rand  *rand.Rand
	Words []string
}

// Fill sets the exported fields below pointer. Some lists and pointers stay nil.
func (f Filler) Fill(pointer any) { f.fill(reflect.ValueOf(pointer).Elem()) }

func pick[T any](f Filler, choices ...T) T { return choices[f.Rand.IntN(len(choices))] }

func (f Filler) fill(v reflect.Value) {
	switch {
	case v.CanInt():
		v.SetInt(pick[int64](f, 0, 0, 1, 1, 2, 4096, -1, 1<<62))
	case v.CanUint():
		v.SetUint(pick[uint64](f, 0, 1, 4096, 1<<64-1))
	case v.CanFloat():
		v.SetFloat(pick(f, 0, 0.002, 1, 1, 390.5, -1, 1e300, 1e-300))
	case v.Kind() == reflect.Bool:
		v.SetBool(pick(f, true, false))
	case v.Kind() == reflect.String:
		v.SetString(pick(f, f.Words...))
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				f.fill(value)
			}
		}
	case f.Rand.IntN(5) > 0:
		f.fillReference(v)
	}
}

func (f Filler) fillReference(v reflect.Value) {
	filled := func(t reflect.Type) reflect.Value {
		item := reflect.New(t).Elem()
		f.fill(item)
		return item
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(filled(v.Type().Elem()).Addr())
	case reflect.Slice:
		for range 1 + f.Rand.IntN(4) {
			v.Set(reflect.Append(v, filled(v.Type().Elem())))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range f.Rand.IntN(3) {
			v.SetMapIndex(filled(v.Type().Key()), filled(v.Type().Elem()))
		}
	default:
	}
}
