"""Compiled code reads, writes and calls MuJoCo as its Python bindings do."""

import numpy as np
import pytest
from side_by_side import compare

import vecconn

mujoco = pytest.importorskip("mujoco")
from mujoco_envs import XML, Arm, Bare, probing  # noqa: E402

from vecconn.compiler.mujoco import facts, structs  # noqa: E402

OBJECT = mujoco.mjtObj


def outcome(function, *arguments):
    try:
        function(*arguments)
    except KeyError:
        return "KeyError"
    except IndexError:
        return "IndexError"
    except TypeError:
        return "TypeError"
    except mujoco.FatalError:
        return "FatalError"
    return "fine"


def fields(m, d, env):
    return (
        *(m.nq, d.time, d.ncon, d.flg_rnepost, d.energy, d.xmat, m.jnt_limited, m.geom_rgba),
        *(m.opt.timestep, m.opt.gravity, m.stat.extent, m.vis.global_.offwidth, d.model.nv),
        *(
            d.efc_force.sum(),
            len(d.efc_KBIP),
            d.efc_AR_rownnz.sum(),
            d.warning[mujoco.mjtWarning.mjWARN_BADQACC].number,
        ),
        *(hasattr(d, "qpos"), hasattr(d, "sim"), isinstance(m, mujoco.MjModel), d is env.data),
    )


def writes(m, d, env):
    d.time += 0.5
    d.qvel *= 0.9
    d.qpos[1:3] = d.qpos[:2]
    d.mocap_pos = 0.3
    d.xfrc_applied[3, 0] = env.steps
    d.joint("elbow").qvel = 0.25
    d.body("lower").xfrc_applied[2] += 1
    return d.time, d.qvel.copy()


def names(m, d, env):
    name, number = ("upper", "lower", "ball")[env.steps % 3], env.steps % 3
    return (
        *(
            d.body(name).xpos.copy(),
            d.body(number).xquat.copy(),
            m.body(name).mass,
            m.geom(name).id,
        ),
        *(d.joint(number).qpos.sum(), len(d.joint(number).qvel), m.joint(number).name),
        *(d.sensor("hand").data.copy(), d.sensor(name="angle").data[0], d.actuator(1).force[0]),
        *(m.key("bent").qpos, m.joint("elbow").range, d.body(np.int32(1)).name),
        *(
            mujoco.mj_name2id(m, OBJECT.mjOBJ_BODY, name),
            mujoco.mj_name2id(m, OBJECT.mjOBJ_SITE, "no"),
        ),
        *(
            mujoco.mj_id2name(m, OBJECT.mjOBJ_GEOM, number),
            mujoco.mj_id2name(m, OBJECT.mjOBJ_KEY, 5),
        ),
        *(outcome(d.body, "nobody"), outcome(d.site, name), outcome(d.joint, env.steps - 1)),
    )


def contacts(m, d, env):
    force, total = np.zeros(6), 0.0
    for number, contact in enumerate(d.contact):
        mujoco.mj_contactForce(m, d, number, force)
        total += force[0] * contact.frame[2] + contact.dist + m.geom_bodyid[contact.geom2]
    return (
        *(total, len(d.contact), [each.geom1 for each in d.contact[: d.ncon]]),
        *(d.contact.dist.sum(), d.contact.geom.sum(), outcome(lambda: d.contact[1])),
    )


def enums(m, d, env):
    kind, joints = m.jnt_type[env.steps % 3], mujoco.mjtJoint
    return (
        *(kind == joints.mjJNT_FREE, kind != joints.mjJNT_HINGE, int(kind) == joints.mjJNT_FREE),
        *(m.jnt_type == joints.mjJNT_HINGE, int(joints.mjJNT_BALL), joints.mjJNT_BALL.name),
        *(m.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_CONTACT, joints.mjJNT_SLIDE.value),
    )


def functions(m, d, env):
    jacobian, inertia, speed = np.zeros((3, m.nv)), np.zeros((m.nv, m.nv)), np.zeros(6)
    quaternion, matrix, found = np.zeros(4), np.zeros((2, 9)), np.zeros(1, np.int32)
    mujoco.mj_jacSite(m, d, jacobian, None, m.site("hand").id)
    mujoco.mj_fullM(m, d, inertia)
    mujoco.mj_objectVelocity(m, d, OBJECT.mjOBJ_BODY, 2, speed, flg_local=1)
    mujoco.mju_mulQuat(quaternion, [0, 1, 0, 0], d.xquat[2].astype(np.float32))
    mujoco.mju_quat2Mat(matrix[1], quaternion)
    mujoco.mj_applyFT(m, d, (0, 0, 0.1), np.zeros(3), d.xpos[3], 3, d.qfrc_applied)
    distance = mujoco.mj_ray(m, d, d.site_xpos[0], np.array([0, 0, -1.0]), None, True, -1, found)
    return (
        *(jacobian, inertia, speed, matrix, distance, found, mujoco.mj_getTotalmass(m)),
        *(mujoco.mju_norm3(d.xpos[2]), outcome(mujoco.mju_quat2Mat, np.zeros((3, 3)), quaternion)),
        outcome(mujoco.mju_negQuat, np.zeros(4, np.float32), quaternion),
        outcome(mujoco.mju_negQuat, np.zeros(8)[::2], quaternion),
        outcome(mujoco.mj_objectVelocity, m, d, OBJECT.mjOBJ_KEY, 0, speed, 0),
    )


@pytest.mark.parametrize("function", [fields, writes, names, contacts, enums, functions])
def test_compiled_code_does_what_the_bindings_do(function):
    make = probing(function)
    with vecconn.make_vec(make, 2, "compiled") as envs:
        assert not envs.connector.backend.runner.kernel.python_places
        assert compare(envs, make, 30) == 4


def test_the_layout_of_every_field_is_that_of_the_bindings():
    model = mujoco.MjModel.from_xml_path(str(XML))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 20)
    records = [("mjModel", model, model._address), ("mjData", data, data._address)]
    checked = 0
    for struct, record, address in records:
        for name in filter(lambda name: hasattr(record, name), structs.members(struct)):
            field, live = facts.field_of(record, struct, name), getattr(record, name)
            at = address + field.offset
            if field.kind in ("pointer", "arena"):
                at = structs.pointer(address, structs.members(struct)[name]).value
            if field.kind == "arena":
                count = structs.ctype("int").from_address(address + field.count_offset).value
                field = field._replace(shape=(count, *field.shape))
            if field.kind in ("unknown", "size") or 0 in field.shape or not at:
                assert field.kind != "arena" or (live.shape, live.any()) == (field.shape, False)
            elif issubclass(field.item, np.generic):
                size = field.item_bytes * int(np.prod(field.shape))
                raw = bytes((structs.ctype("char") * size).from_address(at))
                found = np.frombuffer(raw, field.item).reshape(field.shape)
                np.testing.assert_array_equal(
                    found, np.asarray(live, field.item), name, strict=True
                )
                checked += 1
            else:
                records.append((field.item.__name__, live[0] if field.shape else live, at))
    assert checked > 400


def test_an_id_past_the_model_is_an_error_and_no_wild_read():
    make = probing(
        lambda m, d, env: [
            mujoco.mj_jacBody(m, d, np.zeros((3, m.nv)), None, 10**6 * (env.steps > 40))
        ]
    )
    with vecconn.make_vec(make, 2, "compiled") as envs:
        envs.reset()
        envs.set_attr("steps", 41, indices=[1])
        with pytest.raises(IndexError, match=r"no `body` with the id 1000000 \(in env 1\)"):
            envs.step(envs.action_space.sample())


class KeepsAView(Arm):
    def before(self, model, data):
        self.last = data.qpos[:2]
        return {}


class ListsAView(Arm):
    def __init__(self):
        super().__init__()
        self.watched = [self.data.qpos]

    def before(self, model, data):
        return {"angle": self.watched[0][0]}


SHARED = mujoco.MjModel.from_xml_path(str(XML))


class WritesSharedModel(Bare):
    def step(self, action):
        self.m.body_mass[1] += 1
        return super().step(action)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (KeepsAView, r"`self.last` keeps a view of MuJoCo's memory.*\nKeep a `.copy\(\)`"),
        (lambda: Arm(render_mode="human"), "each step draws a window"),
        (probing(lambda m, d, env: [d]), "MjData cannot leave compiled code"),
        (ListsAView, "a view of MuJoCo's memory is in a container"),
        (lambda: WritesSharedModel(SHARED), "a MuJoCo model`, which all envs share"),
        (probing(lambda m, d, env: [SHARED.nq]), "does not hold this model"),
        (probing(lambda m, d, env: [mujoco.MjData(m).time]), "`MjData` does not compile"),
        (probing(lambda m, d, env: [m.names]), "`names` does not compile"),
        (probing(lambda m, d, env: [print(d)]), "MjData itself cannot be shown"),
        (probing(lambda m, d, env: [mujoco.mj_printData(m, d, "x")]), "mj_printData` does not"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(vecconn.CompileError, match=message):
        vecconn.make_vec(make, 2, "compiled")
