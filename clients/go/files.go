package moorage

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "moorage.invalid/moorage/mooragev1"
)

// Upload writes a whole file of any size, or nothing. Content that can seek is sent again after a lost
// connection; other content is tried once.
func (c *Client) Upload(
	ctx context.Context, workspace string, write *pb.WriteOperation, content io.Reader,
) (*pb.WriteFileResponse, error) {
	first := &pb.WriteFileRequest{Workspace: workspace, Write: write, RequestId: newID()}
	from := newSource(content)
	requests := func(yield func(*pb.WriteFileRequest, error) bool) {
		if !yield(first, nil) {
			return
		}
		for chunk, err := range from.chunks() {
			if !yield(&pb.WriteFileRequest{Data: chunk}, err) {
				return
			}
		}
		yield(&pb.WriteFileRequest{Finish: true}, nil)
	}
	return upload(ctx, c, c.Workspaces.WriteFile, requests, from.repeatable())
}

// Download copies a file, or a range of it, in bounded memory, and gives its entry. After a lost
// connection it goes on at the same revision.
func (c *Client) Download(ctx context.Context, request *pb.ReadFileRequest, to io.Writer) (*pb.Entry, error) {
	rest := copyOf(request)
	resume := func(ctx context.Context) (grpc.ServerStreamingClient[pb.ReadFileResponse], error) {
		return c.Workspaces.ReadFile(ctx, proto.CloneOf(rest))
	}
	var entry *pb.Entry
	for piece, err := range follow(ctx, c, resume) {
		if err != nil {
			return nil, err
		}
		if piece.Entry != nil {
			entry = piece.Entry
			rest.At = &pb.RevisionRef{Ref: &pb.RevisionRef_Revision{Revision: piece.Revision}}
			if rest.Offset < 0 {
				rest.Offset = max(0, entry.Size+rest.Offset)
			}
		}
		if _, err := to.Write(piece.Data); err != nil {
			return nil, err
		}
		rest.Offset += int64(len(piece.Data))
		if rest.Length != nil {
			*rest.Length -= int64(len(piece.Data))
		}
	}
	return entry, nil
}
