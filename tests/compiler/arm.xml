<mujoco model="arm">
  <option timestep="0.01"/>
  <worldbody>
    <light pos="0 0 3"/>
    <geom name="floor" type="plane" size="2 2 .1"/>
    <body name="upper" pos="0 0 .5">
      <joint name="shoulder" axis="0 1 0" damping=".1"/>
      <geom name="upper" type="capsule" fromto="0 0 0 .3 0 0" size=".03"/>
      <body name="lower" pos=".3 0 0">
        <joint name="elbow" axis="0 1 0" range="-120 120" damping=".1"/>
        <geom name="lower" type="capsule" fromto="0 0 0 .3 0 0" size=".03"/>
        <site name="hand" pos=".3 0 0"/>
      </body>
    </body>
    <body name="ball" pos=".2 .3 .05">
      <freejoint name="ball"/>
      <geom name="ball" size=".05" rgba="1 0 0 1"/>
    </body>
    <body name="goal" mocap="true" pos=".4 0 .4"/>
  </worldbody>
  <actuator>
    <motor name="shoulder" joint="shoulder" gear="3" ctrlrange="-1 1"/>
    <motor name="elbow" joint="elbow" gear="2" ctrlrange="-1 1"/>
  </actuator>
  <sensor>
    <jointpos name="angle" joint="elbow"/>
    <framepos name="hand" objtype="site" objname="hand"/>
  </sensor>
  <keyframe>
    <key name="bent" qpos="-.5 1 .2 .3 .05 1 0 0 0"/>
  </keyframe>
</mujoco>
