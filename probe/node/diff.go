package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"fabricprobe/probe"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/read/source"
)

// maxLoaders bounds the sources in memory at once, since an archive may take hundreds of MiB.
const maxLoaders = 8

// DiffOptions says what Diff compares.
type DiffOptions struct {
	// Sources holds one source for each node, and at least two.
	Sources []string
	// Fabric is as in Options. A node that has none of these ports gets the default choice.
	Fabric []string
}

// Diff matches the nodes' fabric ports by role, groups the nodes that are alike, and holds the
// others against the most typical one.
func Diff(ctx context.Context, options DiffOptions) (*probe.Report, error) {
	if len(options.Sources) < 2 {
		return nil, errors.New("diff needs at least two sources")
	}
	if err := source.CheckStdinOnce(options.Sources...); err != nil {
		return nil, err
	}
	profiles, err := loadProfiles(ctx, options)
	if err != nil {
		return nil, err
	}
	report := probe.NewReport("diff", "")
	compare(report, nil, profiles...)
	report.Settle()
	return report, nil
}

func compare(report *probe.Report, reference *profile.Node, nodes ...*profile.Node) {
	comparison := profile.Compare(reference, nodes)
	result, differences := diffcheck.Judge(comparison)
	result.AddTo(report)
	report.Comparison = describe.Comparison(comparison, differences)
}

// loadProfiles returns the error of the first source, in the order given, that cannot be read.
func loadProfiles(ctx context.Context, options DiffOptions) ([]*profile.Node, error) {
	profiles := make([]*profile.Node, len(options.Sources))
	errs := make([]error, len(options.Sources))
	var next atomic.Int64
	var failed, fabricFound atomic.Bool
	var loaders sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxLoaders) {
		loaders.Go(func() {
			for !failed.Load() {
				i := int(next.Add(1)) - 1
				if i >= len(profiles) {
					return
				}
				node, err := source.Load(ctx, options.Sources[i])
				if err != nil {
					errs[i] = err
					failed.Store(true)
					return
				}
				own, named := profileOf(node, options.Fabric)
				profiles[i] = own
				if named {
					fabricFound.Store(true)
				}
			}
		})
	}
	loaders.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	if len(options.Fabric) > 0 && !fabricFound.Load() {
		return nil, fmt.Errorf("none of the nodes has any of the fabric ports named (%s)", strings.Join(options.Fabric, ", "))
	}
	return profiles, nil
}

// profileOf also reports whether the names could apply to the node: it has such a port, or its
// source shows no ports at all.
func profileOf(node *facts.Node, names []string) (_ *profile.Node, named bool) {
	fabric := node.FabricOrDefault(names)
	return profile.New(node, fabric), fabric.Named || node.RDMAUnread != ""
}
