package main

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const administrator = `VSPHERE.LOCAL\Administrator`

// Every role has these, and Read-only has no others.
var readOnly = []string{"System.Anonymous", "System.View", "System.Read"}

type user struct {
	name       string
	password   string
	privileges []string
}

func (u *user) has(privilege string) bool {
	return slices.Contains(readOnly, privilege) || slices.Contains(u.privileges, privilege)
}

type session struct {
	user       *user
	collectors map[moRef]*collector
	pages      map[string]page
	ended      bool
}

type write struct {
	VM     string `json:"vm"`
	Action string `json:"action"`
	At     int64  `json:"at"`
}

func (c *call) Login(ctx *simulator.Context, req *types.Login) soap.HasFault {
	u := c.users[req.UserName]
	if u == nil || u.password != req.Password || c.session != nil {
		c.failedLogins++
		return newFault(&types.InvalidLogin{}, "Cannot complete login due to an incorrect user name or password.")
	}
	reply := c.registry.SessionManager().Login(ctx, req)
	c.logins++
	c.sessions[ctx.Session.Key] = &session{user: u, collectors: map[moRef]*collector{}, pages: map[string]page{}}
	return reply
}

func (c *call) Logout(ctx *simulator.Context, req *types.Logout) soap.HasFault {
	c.endSession(ctx.Session.Key)
	return c.registry.SessionManager().Logout(ctx, req)
}

func (w *world) endSession(key string) {
	w.sessions[key].ended = true
	delete(w.sessions, key)
	w.wake()
}

// dropDeadCookie makes govmomi, which can't be told to end a login, treat the caller as a stranger.
func (w *world) dropDeadCookie(r *http.Request) {
	if cookie, err := r.Cookie(soap.SessionCookieName); err == nil && w.sessions[cookie.Value] == nil {
		r.Header.Del("Cookie")
	}
}

func noPermission(object moRef, privilege string) *fault {
	return newFault(&types.NoPermission{Object: &object, PrivilegeId: privilege}, "Permission to perform this operation was denied.")
}

// admit notes each attempt to write, and checks its privileges.
func (c *call) admit(method *simulator.Method) *fault {
	action, privileges := needs(method)
	if action == "" {
		return nil
	}
	m := c.machines[method.This]
	if m == nil && action != "other" {
		return notFound(method.This)
	}
	name := method.This.Value
	if m != nil {
		name = m.vm.Name
	}
	c.writes = append(c.writes, write{name, action, time.Now().UnixMilli()})
	for _, privilege := range privileges {
		if !c.session.user.has(privilege) || c.hidden(method.This) {
			return noPermission(method.This, privilege)
		}
	}
	if m == nil || privileges == nil {
		return newFault(&types.NotImplemented{}, "The lab's vCenter has no %s.", method.Name)
	}
	return nil
}

// needs gives no action for a read, and no privileges for a write that is not modelled.
func needs(method *simulator.Method) (action string, privileges []string) {
	switch req := method.Body.(type) {
	case *types.PowerOnVM_Task:
		return "powerOn", []string{"VirtualMachine.Interact.PowerOn"}
	case *types.PowerOffVM_Task:
		return "powerOff", []string{"VirtualMachine.Interact.PowerOff"}
	case *types.ReconfigVM_Task:
		action = "detach"
		for _, change := range req.Spec.DeviceChange {
			privilege := "VirtualMachine.Config.RemoveDisk"
			if change.GetVirtualDeviceConfigSpec().Operation != types.VirtualDeviceConfigSpecOperationRemove {
				action, privilege = "other", "VirtualMachine.Config.AddExistingDisk"
			}
			privileges = append(privileges, privilege)
		}
		if privileges != nil {
			return action, privileges
		}
	}
	isCnsWrite := strings.HasPrefix(method.Name, "Cns") && !strings.HasPrefix(method.Name, "CnsQuery")
	if isCnsWrite || strings.HasSuffix(method.Name, "_Task") || method.This.Type == "VirtualMachine" {
		return "other", nil
	}
	return "", nil
}

func (c *call) HasPrivilegeOnEntity(req *types.HasPrivilegeOnEntity) soap.HasFault {
	if c.registry.Get(req.Entity) == nil {
		return notFound(req.Entity)
	}
	asked := c.sessions[req.SessionId]
	res := &types.HasPrivilegeOnEntityResponse{}
	for _, privilege := range req.PrivId {
		res.Returnval = append(res.Returnval, asked != nil && asked.user.has(privilege) && !c.hidden(req.Entity))
	}
	return &methods.HasPrivilegeOnEntityBody{Res: res}
}
