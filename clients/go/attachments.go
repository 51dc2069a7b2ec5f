package moorage

import (
	"cmp"
	"context"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"

	pb "moorage.invalid/moorage/mooragev1"
)

// Attachment is a user's file. Set Path or Content.
type Attachment struct {
	// Path is a file on this machine.
	Path    string
	Content io.Reader
	// Name defaults to the last part of Path.
	Name string
	// ID defaults to a new one. An id that was delivered gives its record again, and writes nothing.
	ID string
	// RequireNative fails the attachment rather than deliver it to the workspace only.
	RequireNative bool
}

// Deliver writes attachments to the request's conversation or workspace. One that cannot be read
// fails alone: check each record's outcome.
func (c *Client) Deliver(
	ctx context.Context, request *pb.DeliverAttachmentsRequest, attachments ...Attachment,
) (*pb.DeliverAttachmentsResponse, error) {
	outgoing, first := pack(attachments), copyOf(request)
	first.Attachments = outgoing.headers
	requests := requestsOf(outgoing, first, func(data *pb.AttachmentData) *pb.DeliverAttachmentsRequest {
		return &pb.DeliverAttachmentsRequest{Data: data}
	})
	return upload(ctx, c, c.Runner.DeliverAttachments, requests, outgoing.repeatable)
}

// parcel is attachments whose ids are chosen, so that a retry delivers nothing twice.
type parcel struct {
	headers    []*pb.AttachmentHeader
	contents   []iter.Seq2[[]byte, error]
	repeatable bool
}

func pack(attachments []Attachment) parcel {
	packed := parcel{repeatable: true}
	for _, attachment := range attachments {
		header := &pb.AttachmentHeader{
			Id: cmp.Or(attachment.ID, newID()), Name: attachment.Name, RequireNative: attachment.RequireNative,
		}
		content := fileChunks(attachment.Path)
		if attachment.Content != nil {
			from := newSource(attachment.Content)
			content, packed.repeatable = from.chunks(), packed.repeatable && from.repeatable()
		} else if info, err := os.Stat(attachment.Path); err == nil && info.Mode().IsRegular() {
			header.Size = info.Size()
		} else if err == nil && !info.IsDir() {
			packed.repeatable = false
		}
		if header.Name == "" && attachment.Path != "" {
			header.Name = filepath.Base(attachment.Path)
		}
		header.Name = validText(header.Name)
		packed.headers, packed.contents = append(packed.headers, header), append(packed.contents, content)
	}
	return packed
}

func fileChunks(path string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		file, err := os.Open(path)
		if err != nil {
			yield(nil, err)
			return
		}
		defer file.Close()
		newSource(file).chunks()(yield)
	}
}

func requestsOf[Request any](
	outgoing parcel, first *Request, carry func(*pb.AttachmentData) *Request,
) iter.Seq2[*Request, error] {
	return func(yield func(*Request, error) bool) {
		if !yield(first, nil) {
			return
		}
		for _, content := range outgoing.contents {
			last := &pb.AttachmentData{End: true}
			for chunk, err := range content {
				if err != nil {
					last = &pb.AttachmentData{Error: causeOf(err)}
				} else if !yield(carry(&pb.AttachmentData{Data: chunk}), nil) {
					return
				}
			}
			if !yield(carry(last), nil) {
				return
			}
		}
	}
}

// causeOf leaves out this machine's paths, since the text is stored and can reach a model.
func causeOf(err error) string {
	if onPath, ok := err.(*os.PathError); ok {
		err = onPath.Err
	}
	return cmp.Or(validText(err.Error()), "it could not be read")
}

func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
