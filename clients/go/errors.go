package moorage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const serverUnreachable = "SERVER_UNREACHABLE"

// Error is a refusal by the server, or a failure to reach it.
type Error struct {
	Code codes.Code
	// Reason is the error's stable identity, such as FILE_NOT_FOUND.
	Reason string
	// Message is for a person, and may be reworded.
	Message  string
	Metadata map[string]string
}

func (e *Error) Error() string { return e.Message + " (" + e.Reason + ")" }

// GRPCStatus lets status.Code read the code.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// Is matches the errors of package io/fs.
func (e *Error) Is(target error) bool {
	return target == fs.ErrNotExist && e.Reason == "FILE_NOT_FOUND" ||
		target == fs.ErrExist && e.Reason == "FILE_EXISTS" ||
		target == fs.ErrPermission && e.Code == codes.PermissionDenied
}

// Reason gives the stable reason of any error of this package, or of a stub's stream. Others have none.
func Reason(err error) string {
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Reason
	}
	if unclean, ok := errors.AsType[*ExecError](err); ok {
		return unclean.Reason
	}
	return errorInfo(status.Convert(err)).GetReason()
}

func failure(kind codes.Code, reason, format string, values ...any) *Error {
	return &Error{Code: kind, Reason: reason, Message: fmt.Sprintf(format, values...)}
}

func errorInfo(answer *status.Status) *errdetails.ErrorInfo {
	for _, detail := range answer.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info
		}
	}
	return nil
}

// translate gives the error that a caller should see for one that gRPC gave.
func (c *Client) translate(ctx context.Context, err error) error {
	answer := status.Convert(err)
	kind, message := answer.Code(), answer.Message()
	if info := errorInfo(answer); info != nil {
		return &Error{Code: kind, Reason: info.Reason, Message: message, Metadata: info.Metadata}
	}
	deadline, hasDeadline := ctx.Deadline()
	switch {
	case c.open.Err() != nil:
		return failure(codes.FailedPrecondition, "CLIENT_CLOSED", "the client is closed")
	case ctx.Err() != nil:
		return ctx.Err()
	case hasDeadline && !time.Now().Before(deadline): // the server can notice before the context does
		return context.DeadlineExceeded
	case kind == codes.Internal && strings.HasPrefix(message, "grpc: error while marshaling"):
		return failure(codes.InvalidArgument, "MALFORMED_REQUEST", "the request cannot be sent: %s", message)
	// A server that stops cancels its calls, and one that dies can break a stream in the middle of a frame.
	case kind == codes.Unavailable, kind == codes.Canceled,
		kind == codes.Internal && (strings.Contains(message, "RST_STREAM") || strings.Contains(message, "EOF")):
		return failure(codes.Unavailable, serverUnreachable, "no Moorage server answers at %s: %s", c.address, message)
	}
	return &Error{Code: kind, Reason: code.Code(kind).String(), Message: message}
}
