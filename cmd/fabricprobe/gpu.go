package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"fabricprobe/probe"
	"fabricprobe/probe/gpu"
)

func init() { commands = append(commands, newGPUCommand) }

func newGPUCommand(a *app) *cobra.Command {
	options := gpu.Options{Progress: showProgress}
	cmd := &cobra.Command{
		Use:   "gpu",
		Short: "Test the GPUs' links, arithmetic and memory, and try GPUDirect",
		Long: "Copies between pinned host memory and each NVIDIA GPU, and between each pair of GPUs. It checks\n" +
			"the bytes, and holds each rate against what the links carry. It runs kernels whose answers are\n" +
			"known, and compares the GPUs' speeds. Then it registers each GPU's memory with the NICs next to\n" +
			"it, and says which route worked or what is missing.\n\n" +
			"A GPU that another process is using is left alone. CUDA_VISIBLE_DEVICES has no effect.",
		Example: "  fabricprobe gpu\n" +
			"  sudo fabricprobe gpu --gpu 0,1\n" +
			"  fabricprobe gpu --timeout 60 --json",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An unset shell variable must not turn into a test of every GPU.
			if cmd.Flags().Changed("gpu") && len(options.GPUs) == 0 {
				return errors.New("--gpu cannot be empty")
			}
			options.ExpectGPUs = a.output.site.Expect.GPUs
			return a.report(cmd.Context(), func(ctx context.Context) (*probe.Report, error) {
				defer wipeProgress()
				return gpu.Test(ctx, options)
			})
		},
	}
	cmd.Flags().StringSliceVar(&options.GPUs, "gpu", nil, "test only this `LIST` of GPUs: numbers as in topo, PCI addresses or UUIDs")
	cmd.Flags().BoolVar(&options.Force, "force", false, "also test GPUs that another process is using")
	addFabricFlag(cmd, &options.Fabric)
	return a.withReport(cmd, nil)
}
