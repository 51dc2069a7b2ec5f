package moorage

import (
	pb "moorage.invalid/moorage/mooragev1"
)

// Result is an ended command.
type Result struct {
	// ExitCode is 128+N after signal N. In an ExecError it is -1 if the process was not seen to end.
	ExitCode       int
	Stdout, Stderr []byte
	// Record has the rest: why it ended, its revision, its conflicts and what it used.
	Record *pb.Exec
}

// ExecError is a command without a clean end: whatever its exit code, its changes are not known to be
// in the store, or it never ran.
type ExecError struct {
	// Reason is COMMIT_PENDING, COMMIT_REJECTED, COMMIT_LOST, SANDBOX_DEAD or EXEC_CANCELLED.
	Reason  string
	Message string
	Result  *Result
}

func (e *ExecError) Error() string { return e.Message + " (" + e.Reason + ")" }

// cleanResult gives a result only for a process that was seen to end and whose changes are committed.
func cleanResult(record *pb.Exec, stdout, stderr []byte) (*Result, error) {
	result := &Result{ExitCode: -1, Stdout: stdout, Stderr: stderr, Record: record}
	if record.ExitCode != nil {
		result.ExitCode = int(*record.ExitCode)
	}
	committed := record.CommitState == pb.CommitState_COMMIT_STATE_COMMITTED
	var reason, message string
	switch {
	case committed && record.ExitCode != nil:
		return result, nil
	case record.End == pb.ExecEnd_EXEC_END_SANDBOX_DEAD:
		reason, message = "SANDBOX_DEAD", "the command's machine died or could not start"
	case committed && record.End == pb.ExecEnd_EXEC_END_CANCELLED:
		reason, message = "EXEC_CANCELLED", "the command was cancelled before it ran"
	case committed:
		reason, message = "SANDBOX_DEAD", "the command was not seen to end"
	case record.CommitState == pb.CommitState_COMMIT_STATE_REJECTED:
		reason, message = "COMMIT_REJECTED", "the workspace refused the command's changes"
	case record.CommitState == pb.CommitState_COMMIT_STATE_LOST:
		reason, message = "COMMIT_LOST", "the command's changes were lost with its machine"
	default:
		reason, message = "COMMIT_PENDING", "the command has ended, but its changes are not in the store yet"
	}
	if record.Detail != "" {
		message += ": " + record.Detail
	}
	return nil, &ExecError{Reason: reason, Message: message, Result: result}
}
