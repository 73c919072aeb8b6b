package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// A finished task stays in recentTask this long.
const recentFor = 10 * time.Minute

var descriptionIDs = map[string]string{
	"PowerOnVM_Task":  "VirtualMachine.powerOn",
	"PowerOffVM_Task": "VirtualMachine.powerOff",
	"SuspendVM_Task":  "VirtualMachine.suspend",
	"ReconfigVM_Task": "VirtualMachine.reconfigure",
	"RelocateVM_Task": "VirtualMachine.relocate",
}

func (w *world) beginTask(m *machine, method, user string) *mo.Task {
	now := time.Now().UTC()
	task := &mo.Task{}
	task.Self = w.newRef("Task", "task-")
	task.Info = types.TaskInfo{
		Key: task.Self.Value, Task: task.Self, Name: method, DescriptionId: descriptionIDs[method],
		Entity: &m.vm.Self, EntityName: m.vm.Name, Reason: &types.TaskReasonUser{UserName: user},
		State: types.TaskInfoStateQueued, Cancelable: true, QueueTime: now, EventChainId: int32(w.serial),
	}
	w.registry.Put(task)
	m.vm.RecentTask = append(m.vm.RecentTask, task.Self)
	w.touch(task.Self)
	w.touch(m.vm.Self)
	return task
}

func (w *world) endTask(m *machine, task *mo.Task, f *fault) {
	task.Info.State, task.Info.CompleteTime = types.TaskInfoStateSuccess, types.NewTime(time.Now().UTC())
	task.Info.Cancelable = false
	if f != nil {
		task.Info.State = types.TaskInfoStateError
		task.Info.Error = &types.LocalizedMethodFault{Fault: f.detail, LocalizedMessage: f.message}
	}
	w.touch(task.Self)
	time.AfterFunc(recentFor, func() { w.locked(func() { w.forgetTasks(m, recentFor) }) })
}

func (w *world) forgetTasks(m *machine, age time.Duration) {
	m.vm.RecentTask = slices.DeleteFunc(m.vm.RecentTask, func(ref moRef) bool {
		ended := w.registry.Get(ref).(*mo.Task).Info.CompleteTime
		return ended != nil && time.Since(*ended) >= age
	})
	w.touch(m.vm.Self)
}

// waitUntil gives up the world's lock until ready holds.
func (w *world) waitUntil(ready func() bool) {
	for !ready() {
		changed := w.changed
		w.mu.Unlock()
		<-changed
		w.mu.Lock()
	}
}

// perform runs a queued task once those before it on the VM have ended. A refusal takes as long as a success.
func (w *world) perform(m *machine, task *mo.Task, ms int, work func() *fault) *fault {
	m.queue = append(m.queue, task)
	w.waitUntil(func() bool { return m.queue[0] == task || task.Info.Cancelled })
	if !task.Info.Cancelled {
		w.setRunning(task)
		due := time.Now().Add(time.Duration(ms) * time.Millisecond)
		time.AfterFunc(time.Until(due), func() { w.locked(w.wake) })
		w.waitUntil(func() bool { return !time.Now().Before(due) || task.Info.Cancelled })
	}
	f := m.refusal()
	switch {
	case task.Info.Cancelled:
		f = newFault(&types.RequestCanceled{}, "The task was canceled by a user.")
	case w.machines[m.vm.Self] == nil:
		f = notFound(m.vm.Self)
	case f == nil:
		f = work()
	}
	m.queue = without(m.queue, task)
	w.endTask(m, task, f)
	return f
}

func (w *world) setRunning(task *mo.Task) {
	task.Info.State, task.Info.StartTime = types.TaskInfoStateRunning, types.NewTime(time.Now().UTC())
	task.Info.Cancelable = w.settings.CancelRunning
	w.touch(task.Self)
}

// runTask is a whole task of someone other than the bridge.
func (w *world) runTask(m *machine, method string, work func() *fault) *fault {
	return w.perform(m, w.beginTask(m, method, administrator), 0, work)
}

// startTask returns before the work is done, and its faults come only in the task.
func (c *call) startTask(this moRef, method string, ms int, work func(*machine) *fault) moRef {
	m := c.machines[this]
	task := c.beginTask(m, method, c.session.user.name)
	go c.locked(func() {
		c.waitUntil(func() bool { return !m.HoldTasks || task.Info.Cancelled })
		_ = c.perform(m, task, cmp.Or(m.TaskMs, ms), func() *fault { return work(m) })
	})
	return task.Self
}

// CancelTask follows the API reference: it returns before the task has ended.
func (c *call) CancelTask(req *types.CancelTask) soap.HasFault {
	task, known := c.registry.Get(req.This).(*mo.Task)
	switch {
	case !known:
		return notFound(req.This)
	case !c.session.user.has("Global.CancelTask"):
		return noPermission(req.This, "Global.CancelTask")
	case task.Info.CompleteTime != nil || task.Info.Cancelled:
		return newFault(&types.InvalidState{}, "The operation is not allowed in the current state.")
	case !task.Info.Cancelable:
		return newFault(&types.NotSupported{}, "The operation is not supported on the object.")
	}
	task.Info.Cancelled = true
	c.touch(task.Self)
	return &methods.CancelTaskBody{Res: &types.CancelTaskResponse{}}
}

func (c *call) PowerOnVMTask(req *types.PowerOnVM_Task) soap.HasFault {
	task := c.startTask(req.This, "PowerOnVM_Task", c.settings.PowerMs, c.powerOn)
	return &methods.PowerOnVM_TaskBody{Res: &types.PowerOnVM_TaskResponse{Returnval: task}}
}

func (c *call) PowerOffVMTask(req *types.PowerOffVM_Task) soap.HasFault {
	task := c.startTask(req.This, "PowerOffVM_Task", c.settings.PowerMs, c.powerOff)
	return &methods.PowerOffVM_TaskBody{Res: &types.PowerOffVM_TaskResponse{Returnval: task}}
}

func (c *call) ReconfigVMTask(req *types.ReconfigVM_Task) soap.HasFault {
	work := func(m *machine) *fault { return c.reconfigure(m, req.Spec) }
	task := c.startTask(req.This, "ReconfigVM_Task", c.settings.ReconfigureMs, work)
	return &methods.ReconfigVM_TaskBody{Res: &types.ReconfigVM_TaskResponse{Returnval: task}}
}
