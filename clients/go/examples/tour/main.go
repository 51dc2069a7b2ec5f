// Tour delivers a file, hashes it in a sandbox, streams a command's output, is refused a write, and
// releases the sandbox.
//
//	go run ./examples/tour WORKSPACE FILE SHELL-LINE
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"moorage.invalid/moorage"
	pb "moorage.invalid/moorage/mooragev1"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: tour WORKSPACE FILE SHELL-LINE")
	}
	if err := tour(context.Background(), os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func tour(ctx context.Context, workspace, file, line string) error {
	client, err := moorage.NewClientFromEnv()
	if err != nil {
		return err
	}
	defer client.Close()

	to := &pb.DeliverAttachmentsRequest{Workspace: workspace}
	delivered, err := client.Deliver(ctx, to, moorage.Attachment{Path: file})
	if err != nil {
		return err
	}
	attachment := delivered.Attachments[0]
	if attachment.Outcome == pb.DeliveryOutcome_DELIVERY_OUTCOME_FAILED {
		return fmt.Errorf("cannot deliver %s: %s", file, attachment.Detail)
	}
	fmt.Println("delivered", attachment.Size, "bytes")

	box, err := client.EnsureSandbox(ctx, &pb.EnsureSandboxRequest{Spec: &pb.SandboxSpec{
		Workspace: workspace, Rules: &pb.PathRules{ReadOnly: []string{"/attachments/**"}},
	}})
	if err != nil {
		return err
	}
	defer box.Release(ctx)

	hashed, err := box.Run(ctx, moorage.Argv("sha256sum", attachment.WorkingPath))
	if err != nil {
		return err
	}
	fmt.Printf("sha256 %.64s\n", hashed.Stdout)

	job, err := box.Start(ctx, moorage.Shell(line))
	if err != nil {
		return err
	}
	for chunk, err := range job.Output(ctx, 0) {
		if err != nil {
			return err
		}
		os.Stdout.Write(chunk.Data)
	}
	fmt.Println("exit", job.Latest().GetExitCode())

	refused, err := box.Run(ctx, moorage.Argv("truncate", "--size=0", attachment.WorkingPath))
	if err != nil {
		return err
	}
	fmt.Printf("exit %d: %s", refused.ExitCode, refused.Stderr)

	if err := box.Release(ctx); err != nil {
		return err
	}
	_, err = box.Run(ctx, moorage.Shell("true"))
	fmt.Println("after the release:", moorage.Reason(err))
	return nil
}
