// Package lists has the two operations on slices that the standard library lacks.
package lists

import "slices"

// Filter returns the items to keep, in a new slice.
func Filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

// AddNew appends the items that the list does not have yet.
func AddNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
